#include "snug/planner/search/timeline.h"

#include <gtest/gtest.h>

#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/reorder.h"
#include "tests/planner/search/checks.h"
#include "tests/planner/search/random_problem.h"

namespace snug::search {
namespace {

void edit_at_random(Timeline& timeline, Random& random) {
  const int task = random.below(timeline.graph().size());
  const Run run = timeline.runs_of(task)[random.below(std::ssize(timeline.runs_of(task)))];
  const Run before = timeline.run_from(random.below(timeline.slot(Timeline::kEnd)));
  if (random.one_in(2)) {
    move_run(timeline, run, before, 4);
  } else if (random.one_in(3)) {
    if (timeline.can_erase(run)) timeline.erase_with_feeders(run);
  } else if (timeline.node(run).repeatable) {
    timeline.insert(task, timeline.next(run));
  }
}

int64_t traced_excess(const Lifetimes& lifetimes, int64_t budget) {
  std::vector<int64_t> live(lifetimes.steps.size());
  for (const Buffer& buffer : lifetimes.buffers) {
    for (int step = buffer.begin; step < buffer.end; ++step) live[step] += buffer.bytes;
  }
  int64_t excess = 0;
  for (int64_t bytes : live) excess += std::max<int64_t>(0, bytes - budget);
  return excess;
}

TEST(Timeline, AgreesWithAFullTraceAfterEveryEdit) {
  for (int seed = 0; seed < 40; ++seed) {
    const Problem problem = testing::random_problem(seed, 20, true);
    const TaskGraph graph(problem);
    Timeline timeline(graph, graph.given_order());
    Random random(seed);
    for (int edit = 0; edit < 300; ++edit) {
      edit_at_random(timeline, random);
      ASSERT_TRUE(testing::is_valid(problem, timeline.order())) << "seed " << seed;
      const Lifetimes lifetimes = trace_lifetimes(problem, timeline.order());
      ASSERT_EQ(timeline.peak(), lifetimes.peak_bytes) << "seed " << seed;
      const int64_t budget = lifetimes.peak_bytes * 3 / 4;
      ASSERT_EQ(timeline.excess(budget), traced_excess(lifetimes, budget)) << "seed " << seed;
    }
  }
}

TEST(Timeline, UndoRestoresTheOrderThePeakAndTheCost) {
  for (int seed = 0; seed < 40; ++seed) {
    const TaskGraph graph(testing::random_problem(seed, 20, true));
    Timeline timeline(graph, graph.given_order());
    Random random(seed);
    const int64_t peak = timeline.peak();
    for (int edit = 0; edit < 500; ++edit) edit_at_random(timeline, random);
    timeline.undo();
    EXPECT_EQ(timeline.order(), graph.given_order());
    EXPECT_EQ(timeline.peak(), peak);
    EXPECT_EQ(timeline.cost(), graph.base_cost);
  }
}

}  // namespace
}  // namespace snug::search
