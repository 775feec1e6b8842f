#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

Model small_network(int64_t side) {
  return classifier({3, side, side}, [](const Scope& s, Value x) {
    for (int i = 0; i < 3; ++i) x = relu(conv2d(s / i, x, {.channels = 32, .kernel = 3, .padding = 1}));
    return linear(s / "fc", flatten(global_avg_pool2d(x)), {.features = 10});
  });
}

bool fits(int64_t side, int64_t batch, Bytes budget) {
  const PlanOptions unsplit{.batch = batch, .budget = budget, .min_micro_batch = batch, .tile_bytes = 0};
  return error_of<Error>([&] { make_plan(small_network(side), {}, open_device("h100"), unsplit); }) == "no error";
}

TEST(Fit, TheAnswerFitsAndOneMoreDoesNot) {
  // The last budget holds more than a convolution may have elements.
  for (const Bytes budget : {700_MiB, 3_GiB, 70_GiB}) {
    const PlanOptions options{.batch = 100, .budget = budget, .tile_bytes = 0};
    const int64_t batch = largest_batch(small_network(128), {}, open_device("h100"), options);
    EXPECT_TRUE(fits(128, batch, budget));
    EXPECT_FALSE(fits(128, batch + 1, budget));
    const int64_t side = largest_size(small_network, 128, {}, open_device("h100"), options);
    EXPECT_TRUE(fits(side, 100, budget));
    EXPECT_FALSE(fits(side + 1, 100, budget));
  }
}

TEST(Fit, NeedsARealBudgetAndASoundModel) {
  const Device h100 = open_device("h100");
  EXPECT_EQ(largest_batch(small_network(128), {}, h100, {.budget = 1_MiB}), 0);
  EXPECT_THROW(largest_batch(small_network(128), {}, h100, {.budget = Budget::minimum()}), InputError);
  EXPECT_TRUE(contains(error_of([&] { largest_batch(small_network(128), {}, h100, {.freeze = {"nothing"}}); }),
                       "cannot freeze"));
}

}  // namespace
}  // namespace snug::testing
