#include "snug/planner/fit.h"

#include <algorithm>
#include <cmath>

#include "snug/planner/agreement.h"
#include "snug/planner/chooser.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

// `request_for(n)` needs memory that grows about as n to the `power`. Each probe is a whole search, so the next is
// placed by interpolation, with a bisection whenever that has not halved the range. An answer above
// `exact_up_to` may be under 1% short, which spares the last probes.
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
  for (int64_t n = guess, range = INT64_MAX;;) {
    double bytes = INFINITY;
    try {
      bytes = static_cast<double>(Chooser(request_for(n)).minimum_bytes());
    } catch (const InputError&) {
      // Past a limit of the device. Any other fault shows where nothing has worked yet.
      if (n == 1 || (fits.n == 0 && fails && std::isfinite(fails->bytes))) throw;
    }
    (bytes <= static_cast<double>(*budget) ? fits : fails.emplace()) = {n, bytes};
    if (!fails) {
      n *= 2;
      continue;
    }
    const int64_t left = fails->n - fits.n;
    if (left == 1 || (fits.n > exact_up_to && left <= fits.n / 128)) return fits.n;
    const double share = (static_cast<double>(*budget) - fits.bytes) / (fails->bytes - fits.bytes);
    const double crossing = std::pow(std::lerp(std::pow(fits.n, power), std::pow(fails->n, power), share), 1 / power);
    const bool interpolates = share > 0 && share < 1 && left <= range / 2;
    n = interpolates ? std::clamp(static_cast<int64_t>(crossing), fits.n + 1, fails->n - 1) : fits.n + left / 2;
    range = interpolates ? left : INT64_MAX;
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
