#include "snug/planner/search/offload.h"

#include <gtest/gtest.h>

#include "snug/planner/search/lifetimes.h"
#include "tests/planner/search/random_problem.h"

namespace snug::search {
namespace {

// Makes a tensor of 100 bytes that nothing can make again, works for 9 units with 100 more in the middle one, and reads
// it.
std::vector<Rung> ladder_with(const Link& link) {
  Problem problem{.tasks = {{.cost = 1, .writes = {0}, .repeatable = false}}, .tensor_bytes = {100}};
  for (int i = 0; i < 9; ++i) problem.tasks.push_back({.cost = 1, .scratch_bytes = i == 4 ? 100 : 0});
  problem.tasks.push_back({.cost = 1, .reads = {0}});
  return add_offloads(problem, {{{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, 200, 11}}, link);
}

TEST(Offload, CostsOnlyItsDragWhileItHidesBehindWork) {
  const std::vector<Rung> ladder = ladder_with({.cost_per_byte = 0.035, .drag_per_copy = 0.125, .host_bytes = 100});
  ASSERT_EQ(ladder.size(), 2U);
  EXPECT_TRUE(ladder[0].offloads.empty());
  EXPECT_EQ(ladder[1].peak_bytes, 100);
  EXPECT_DOUBLE_EQ(ladder[1].cost, 11.25);
}

TEST(Offload, CountsTheWaitForASlowLink) {
  const Rung lowest = ladder_with({.cost_per_byte = 0.055, .host_bytes = 100}).back();
  EXPECT_EQ(lowest.peak_bytes, 100);
  EXPECT_NEAR(lowest.cost, 11 + 2 * (5.5 - 4), 1e-9);
}

TEST(Offload, KeepsToTheHostLimit) { EXPECT_EQ(ladder_with({.cost_per_byte = 0.01, .host_bytes = 99}).size(), 1U); }

TEST(Offload, RungsFallAsTheirLifetimesSay) {
  int offloading = 0;
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = testing::random_problem(seed, 10 + seed, true);
    const std::vector<Rung> ladder = add_offloads(
        problem, build_ladder(problem), {.cost_per_byte = 1.0 + seed % 7, .drag_per_copy = 0.1, .host_bytes = 40});
    for (size_t i = 0; i < ladder.size(); ++i) {
      EXPECT_EQ(ladder[i].peak_bytes, trace_lifetimes(problem, ladder[i].order, ladder[i].offloads).peak_bytes);
      offloading += ladder[i].offloads.empty() ? 0 : 1;
      if (i == 0) continue;
      EXPECT_LT(ladder[i].peak_bytes, ladder[i - 1].peak_bytes);
      EXPECT_GE(ladder[i].cost, ladder[i - 1].cost);
    }
  }
  EXPECT_GT(offloading, 30);
}

}  // namespace
}  // namespace snug::search
