#include "snug/planner/search/ladder.h"

#include <gtest/gtest.h>

#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/schedule.h"
#include "tests/planner/search/checks.h"
#include "tests/planner/search/random_problem.h"
#include "tests/planner/search/resnet_problem.h"

namespace snug::search {
namespace {

void expect_sound(const Problem& problem, const std::vector<Rung>& ladder) {
  ASSERT_FALSE(ladder.empty());
  EXPECT_EQ(ladder[0].order.size(), problem.tasks.size());
  for (size_t i = 0; i < ladder.size(); ++i) {
    ASSERT_TRUE(testing::is_valid(problem, ladder[i].order));
    EXPECT_EQ(ladder[i].peak_bytes, trace_lifetimes(problem, ladder[i].order).peak_bytes);
    EXPECT_NEAR(ladder[i].cost, testing::cost_of(problem, ladder[i].order), 1e-9);
    if (i == 0) continue;
    EXPECT_LT(ladder[i].peak_bytes, ladder[i - 1].peak_bytes);
    EXPECT_GE(ladder[i].cost, ladder[i - 1].cost);
  }
}

TEST(Ladder, IsSoundOnRandomProblems) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = testing::random_problem(seed, seed, true);
    for (Task& task : problem.tasks) task.cost *= seed % 5;  // some cost nothing at all
    expect_sound(problem, build_ladder(problem));
  }
}

TEST(Ladder, TightRungsAreSoundWithAndWithoutALink) {
  int fetching = 0;
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = testing::random_problem(seed, 8 + seed, true);
    const double cost_per_byte = 0.01 * (seed % 3);
    for (const TightRung& rung : find_tight_rungs(problem, find_first_rung(problem), cost_per_byte)) {
      ASSERT_TRUE(testing::is_valid(problem, rung.order));
      EXPECT_EQ(rung.peak_bytes, trace_lifetimes(problem, rung.order).peak_bytes);
      EXPECT_NEAR(rung.cost, testing::cost_of(problem, rung.order), 1e-9);
      EXPECT_TRUE(cost_per_byte > 0 || rung.peak_with_copies == rung.peak_bytes);
      fetching += rung.peak_with_copies < rung.peak_bytes ? 1 : 0;
    }
  }
  EXPECT_GT(fetching, 5);
}

TEST(Ladder, GivesTheSameAnswerTwice) {
  const Problem problem = testing::random_problem(7, 60, true);
  const std::vector<Rung> first = build_ladder(problem);
  const std::vector<Rung> second = build_ladder(problem);
  ASSERT_EQ(first.size(), second.size());
  for (size_t i = 0; i < first.size(); ++i) EXPECT_EQ(first[i].order, second[i].order);
}

TEST(Ladder, FirstRungReordersForFree) {
  Problem problem;  // four loads and then their four uses, which need never be live together
  for (int i = 0; i < 4; ++i) problem.tasks.push_back({1, 0, {}, {i}, {}, false});
  for (int i = 0; i < 4; ++i) problem.tasks.push_back({1, 0, {i}, {}, {}, false});
  problem.tensor_bytes.assign(4, 100);
  const std::vector<Rung> ladder = build_ladder(problem);
  ASSERT_EQ(ladder.size(), 1U);
  EXPECT_EQ(ladder[0].peak_bytes, 100);
}

// Checkpoints at every 40th layer hold 80 tensors, and repeat the forward pass once.
TEST(Ladder, TakesALongChainToTheSquareRootOfItsLength) {
  constexpr int kLayers = 1600;
  Problem problem;
  problem.tensor_bytes.assign(2 * kLayers, 1);
  problem.tasks.push_back({.cost = 1, .writes = {0}});
  for (int i = 1; i < kLayers; ++i) problem.tasks.push_back({.cost = 1, .reads = {i - 1}, .writes = {i}});
  for (int i = kLayers; i < 2 * kLayers; ++i)
    problem.tasks.push_back({.cost = 2, .reads = {i - 1, 2 * kLayers - 1 - i}, .writes = {i}, .repeatable = false});
  const std::vector<Rung> ladder = build_ladder(problem);
  const auto low = std::ranges::find_if(ladder, [](const Rung& rung) { return rung.peak_bytes <= 100; });
  ASSERT_NE(low, ladder.end());
  EXPECT_LT(low->cost, 4.2 * kLayers);
  EXPECT_TRUE(testing::is_valid(problem, low->order));
}

TEST(Ladder, TakesAResNetLowInCloseStepsNearTheSingleBudgetSearch) {
  const Problem problem = testing::ResNetProblem::build({3, 4, 6, 3});
  const std::vector<Rung> ladder = build_ladder(problem);
  expect_sound(problem, ladder);
  EXPECT_LT(ladder.back().peak_bytes, ladder[0].peak_bytes / 7);
  for (size_t i = 1; i < ladder.size(); ++i) EXPECT_GT(ladder[i].peak_bytes, 0.92 * ladder[i - 1].peak_bytes);
  for (const Rung& rung : {ladder[ladder.size() / 4], ladder[ladder.size() / 2]}) {
    const Order order = schedule(problem, rung.peak_bytes, 0.25).value_or(Order{});
    EXPECT_LT(rung.cost, 1.01 * testing::cost_of(problem, order));
  }
}

}  // namespace
}  // namespace snug::search
