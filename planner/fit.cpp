#include "snug/planner/fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "snug/planner/agreement.h"
#include "snug/planner/chooser.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

// `request_for(n)` needs memory that grows about as n to the `power`. Each probe is a whole search, so the next is
// placed on the line through two others, with a bisection whenever two in a row have not halved the range. An answer
// above `exact_up_to` may be under 1% short, which spares the last probes.
int64_t largest_that_fits(const std::function<Request(int64_t)>& request_for, int64_t guess, double power,
                          int64_t exact_up_to = INT64_MAX) {
  const Request first = request_for(guess);
  const std::optional<Bytes> budget = fixed_budget(first.options.budget, first.device);
  if (!budget) reject("what fits needs a budget in bytes or as a share of the device");

  struct Probe {
    int64_t n;
    double bytes;
  };
  Probe fits{0, static_cast<double>(first.device.overhead_bytes)};
  std::optional<Probe> fails;
  const auto crossing = [&](const Probe& low, const Probe& high) {
    const double share = (static_cast<double>(*budget) - low.bytes) / (high.bytes - low.bytes);
    return std::pow(std::lerp(std::pow(low.n, power), std::pow(high.n, power), share), 1 / power);
  };
  std::array ranges{INT64_MAX, INT64_MAX};  // before the last two probes
  for (int64_t n = guess;;) {
    double bytes = INFINITY;
    try {
      bytes = static_cast<double>(Chooser(request_for(n)).minimum_bytes());
    } catch (const InputError&) {
      // Past a limit of the device. Any other fault shows where nothing has worked yet.
      if (n == 1 || (fits.n == 0 && fails && std::isfinite(fails->bytes))) throw;
    }
    const Probe before = fits;
    (bytes <= static_cast<double>(*budget) ? fits : fails.emplace()) = {n, bytes};
    if (!fails) {
      // A little too far, so that it ends the climb.
      const double beyond = bytes > before.bytes ? 1.05 * crossing(before, fits) : INFINITY;
      n = 1 + static_cast<int64_t>(std::clamp(beyond, 1.1 * static_cast<double>(n), 8.0 * static_cast<double>(n)));
      continue;
    }
    const int64_t left = fails->n - fits.n;
    const int64_t slack = fits.n > exact_up_to ? fits.n / 128 : 1;
    if (left <= slack) return fits.n;
    const bool interpolates =
        std::isfinite(fails->bytes) && fits.bytes <= static_cast<double>(*budget) && left <= ranges[0] / 2;
    const int64_t margin = std::min(slack, left / 2);
    n = interpolates ? std::clamp(static_cast<int64_t>(crossing(fits, *fails)), fits.n + margin, fails->n - margin)
                     : fits.n + left / 2;
    ranges = {ranges[1], left};
  }
}

Request unsplit(Request request) {
  request.strips = Strips::never;
  request.options.micro_batch = 0;
  request.options.min_micro_batch = request.options.batch;
  return request;
}

}  // namespace

int64_t largest_batch(const Model& model, const Optimizer& optimizer, const Device& device,
                      const PlanOptions& options) {
  Request request = make_request(model, optimizer, device, options);
  const auto with_batch = [&](int64_t batch) {
    request.options.batch = batch;
    return unsplit(request);
  };
  return largest_that_fits(with_batch, std::max<int64_t>(1, options.batch), 1);
}

int64_t largest_size(const std::function<Model(int64_t side)>& model_for, int64_t guess, const Optimizer& optimizer,
                     const Device& device, const PlanOptions& options) {
  Request request = make_request(model_for(std::max<int64_t>(1, guess)), optimizer, device, options);
  const auto with_size = [&](int64_t side) {
    request.model = model_for(side);
    return unsplit(request);
  };
  return largest_that_fits(with_size, std::max<int64_t>(1, guess), 2);
}

int64_t longest_context(const std::function<Model(int64_t tokens)>& model_for, int64_t guess,
                        const Optimizer& optimizer, const Device& device, const PlanOptions& options) {
  const auto with_tokens = [&](int64_t tokens) { return make_request(model_for(tokens), optimizer, device, options); };
  return largest_that_fits(with_tokens, std::max<int64_t>(1, guess), 1, 8192);
}

}  // namespace snug
