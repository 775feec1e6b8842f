#include "snug/planner/search/schedule.h"

#include <gtest/gtest.h>

#include <fstream>

#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/task_graph.h"
#include "tests/planner/search/checks.h"
#include "tests/planner/search/exhaustive.h"
#include "tests/planner/search/random_problem.h"

namespace snug::search {
namespace {

int64_t base_peak(const Problem& problem) {
  return trace_lifetimes(problem, TaskGraph(problem).given_order()).peak_bytes;
}

/// At every budget from the base peak down to the first that nothing fits.
void expect_near_exhaustive(bool traits) {
  double excess_cost = 0;
  int cases_with_repeats = 0;
  for (int seed = 0; seed < 60; ++seed) {
    const Problem problem = testing::random_problem(seed, 7 + seed % 4, traits);
    for (int64_t budget = base_peak(problem) - 1;; --budget) {
      SCOPED_TRACE(::testing::Message() << "seed " << seed << ", budget " << budget);
      const std::optional<double> least = testing::least_cost(problem, budget);
      const std::optional<Order> order = schedule(problem, budget, 0.05);
      ASSERT_EQ(order.has_value(), least.has_value());
      if (!order || !least) break;
      ASSERT_TRUE(testing::is_valid(problem, *order));
      ASSERT_LE(trace_lifetimes(problem, *order).peak_bytes, budget);
      ASSERT_GE(testing::cost_of(problem, *order), *least);
      excess_cost += testing::cost_of(problem, *order) / *least - 1;
      cases_with_repeats += order->size() > problem.tasks.size() ? 1 : 0;
    }
  }
  ASSERT_GE(cases_with_repeats, 50);
  EXPECT_LT(excess_cost / cases_with_repeats, 0.002);
}

TEST(Schedule, MatchesAnExhaustiveSearchOnPlainGraphs) { expect_near_exhaustive(false); }

TEST(Schedule, MatchesAnExhaustiveSearchWithScratchSideEffectsAndOverwrites) { expect_near_exhaustive(true); }

TEST(Schedule, KeepsTheGivenOrderWhenItFits) {
  const Problem problem = testing::random_problem(1, 30, true);
  EXPECT_EQ(schedule(problem, base_peak(problem)), TaskGraph(problem).given_order());
  EXPECT_EQ(schedule(Problem{}, 0), Order{});
}

struct Benchmark {
  const char* graph;
  int percent_of_peak;
  double extra_percent;
};

Problem read_graph(std::istream& file) {
  Problem problem;
  int count = 0;
  file >> count;
  for (int node = 0; node < count; ++node) {
    Task& task = problem.tasks.emplace_back();
    size_t inputs = 0;
    file >> task.cost >> problem.tensor_bytes.emplace_back() >> inputs;
    task.reads.resize(inputs);
    for (int& read : task.reads) file >> read;
    task.writes = {node};
  }
  return problem;
}

TEST(Schedule, HoldsItsFiguresOnPublishedGraphs) {
  for (const Benchmark& target :
       {Benchmark{"resnet50", 80, 0.3}, Benchmark{"resnet50", 50, 1.51}, Benchmark{"fcn8", 80, 0.15},
        Benchmark{"unet", 50, 6.98}, Benchmark{"random100", 80, 0.3}, Benchmark{"random250", 80, 0.3}}) {
    std::ifstream file(std::string(SNUG_SHARED_DIR) + "/data/graphs/" + target.graph + ".txt");
    if (!file) GTEST_SKIP() << "the published graphs are not part of the project";
    const Problem problem = read_graph(file);
    const int64_t budget = base_peak(problem) * target.percent_of_peak / 100;
    const Order order = schedule(problem, budget, 0.25).value_or(Order{});
    ASSERT_TRUE(testing::is_valid(problem, order)) << target.graph;
    EXPECT_LE(trace_lifetimes(problem, order).peak_bytes, budget) << target.graph;
    const double base_cost = testing::cost_of(problem, TaskGraph(problem).given_order());
    EXPECT_LE(100 * (testing::cost_of(problem, order) / base_cost - 1), target.extra_percent) << target.graph;
  }
}

}  // namespace
}  // namespace snug::search
