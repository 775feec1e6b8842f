// How planning scales: deep_graphs chain|lstm LENGTH DEVICE BUDGET plans one model, and prints its time and memory.
#include <fmt/format.h>
#include <sys/resource.h>

#include <cstdlib>
#include <string_view>

#include "snug/snug.h"

namespace {

using namespace snug;

constexpr int64_t kWidth = 128;

Model chain(int64_t layers) {
  return classifier({kWidth}, [layers](const Scope& root, Value x) {
    for (int64_t i = 0; i < layers; ++i) x = relu(linear(root / static_cast<int>(i), x, {kWidth}));
    return linear(root / "head", x, {10});
  });
}

Model lstm(int64_t steps) {
  return classifier({steps, kWidth}, [steps](const Scope& root, Value x) {
    Value hidden;
    Value cell;
    for (int64_t t = 0; t < steps; ++t) {
      Value gates = linear(root / "input", flatten(slice(x, 1, t, t + 1)), {4 * kWidth});
      if (hidden) gates = gates + linear(root / "hidden", hidden, {4 * kWidth});
      const auto gate = [&](int64_t i) { return slice(gates, 1, i * kWidth, (i + 1) * kWidth); };
      const Value added = sigmoid(gate(0)) * tanh(gate(2));
      cell = cell ? sigmoid(gate(1)) * cell + added : added;
      hidden = sigmoid(gate(3)) * tanh(cell);
    }
    return linear(root / "head", hidden, {10});
  });
}

}  // namespace

int main(int count, char** words) {
  if (count != 5) {
    fmt::print(stderr, "usage: deep_graphs chain|lstm LENGTH DEVICE BUDGET\n");
    return 2;
  }
  const int64_t length = std::atoll(words[2]);
  const Model model = std::string_view(words[1]) == "lstm" ? lstm(length) : chain(length);
  const PlanSummary plan =
      make_plan(model, AdamW{}, open_device(words[3]), {.batch = 256, .budget = parse_budget(words[4])}).summary();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print(
      "planned in {:.1f} s ({} s of CPU) and {} MiB; peak {} MiB, least {}, no limit {}; {:.1f} ms in {} pieces\n",
      plan.planning_ms / 1e3, usage.ru_utime.tv_sec, usage.ru_maxrss >> 10, plan.peak_bytes >> 20,
      plan.minimum_budget_bytes >> 20, plan.unconstrained_peak_bytes >> 20, plan.step_ms, plan.micro_batches.size());
}
