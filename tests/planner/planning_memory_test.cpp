// On the CPU the budget covers planning too. The heap is read each time that the model is called.

#include <malloc.h>

#include <algorithm>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

Bytes allocated_bytes() { return static_cast<Bytes>(mallinfo2().uordblks + mallinfo2().hblkhd); }

struct PlanningMemory {
  Bytes peak = 0;
  PlanSummary summary;
};

PlanningMemory plan_watched(const std::function<Value(const Scope&)>& loss, const PlanOptions& options) {
  const Device device = open_device("cpu");
  const Bytes before = allocated_bytes();
  PlanningMemory memory;
  const Model model = loss_model([&](const Scope& s) {
    memory.peak = std::max(memory.peak, allocated_bytes() - before);
    return loss(s);
  });
  memory.summary = make_plan(model, Sgd{}, device, options).summary();
  return memory;
}

Value chain(const Scope& s) {
  Value x = s.input("x", {256});
  for (int i = 0; i < 100; ++i) x = softmax(x * s.parameter(std::to_string(i), {256}, {}));
  return mean(x);
}

TEST(PlanningMemory, DoesNotGrowWithTheSplitsThatAreTried) {
  const PlanningMemory two = plan_watched(chain, {.batch = 2, .budget = Budget::minimum(), .recompute = false});
  if (two.peak == 0) GTEST_SKIP() << "a sanitizer hides the heap";
  const PlanningMemory many = plan_watched(chain, {.batch = 1024, .budget = Budget::minimum(), .recompute = false});
  EXPECT_EQ(many.summary.micro_batches.size(), 1024U);
  EXPECT_LT(many.peak, 2 * two.peak);
}

TEST(PlanningMemory, AModelsOwnValuesAreHeldOnceAndCounted) {
  const auto with_table = [](int64_t rows) {
    const auto loss = [rows](const Scope& s) {
      return mean(s.input("x", {1}) * sum(s.parameter("table", {rows}, Init::values(std::vector<float>(rows, 1)))));
    };
    return plan_watched(loss, {.batch = 8, .budget = Budget::minimum(), .recompute = false});
  };
  const PlanningMemory large = with_table(1_MiB);
  EXPECT_LT(large.peak, 6_MiB);
  EXPECT_GT(large.summary.breakdown.overhead - with_table(1).summary.breakdown.overhead, 3_MiB);
}

}  // namespace
}  // namespace snug::testing
