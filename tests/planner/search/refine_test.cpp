#include "snug/planner/search/refine.h"

#include <gtest/gtest.h>

#include "snug/planner/search/random.h"
#include "tests/planner/search/checks.h"
#include "tests/planner/search/random_problem.h"

namespace snug::search {
namespace {

TEST(Bands, HoldEachSizeOnce) {
  for (int64_t bytes = 1; bytes < int64_t{1} << 50; bytes += 1 + bytes / 20) {
    EXPECT_LE(band_floor(band_of(bytes)), bytes);
    EXPECT_GT(band_floor(band_of(bytes) + 1), bytes);
    EXPECT_LE(band_floor(band_of(bytes) + 1), 1 + bytes + bytes / 6);
  }
}

TEST(Refine, BeatsItsStartsWithPlansThatAreWhatTheySay) {
  int improved = 0;
  for (int seed = 0; seed < 18; ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = testing::random_problem(seed, 80 + seed, true);
    Random random(seed);
    Streamed streamed(problem.states = seed % 3 == 2 ? 4 : 0);
    for (int64_t& bytes : streamed) bytes = random.below(3) * 5;
    for (Task& task : problem.tasks) {
      if (problem.states > 0) task.states.push_back({random.below(problem.states), random.one_in(3)});
    }
    const Link link{.cost_per_byte = 0.5 * (seed % 3), .drag_per_copy = 0.1, .host_bytes = 200};
    Offloader offloader(problem, build_ladder(problem));
    std::vector<Priced> starts;
    for (const Offloading& one : offloader.lower(streamed, link))
      starts.push_back({offloader.ladder()[one.rung].order, one});
    const double least_cost = 1.01 * starts.front().offloading.cost;
    const RefineOptions options{starts.back().offloading.peak_bytes, starts.front().offloading.peak_bytes,
                                [&](int64_t) { return least_cost; }};

    for (const auto& [order, found] : refine(problem, streamed, link, starts, options).found) {
      ASSERT_TRUE(testing::is_valid(problem, order));
      const std::vector<Absence> absences =
          seed % 3 == 0 ? std::vector<Absence>() : offloader.absences(streamed, link, offloader.adopt(order, found));
      EXPECT_EQ(found.peak_bytes, trace_lifetimes(problem, order, streamed, absences).peak_bytes);
      EXPECT_GE(found.cost, std::max(least_cost, testing::cost_of(problem, order) - 1e-9));
      EXPECT_LE(found.host_bytes, link.host_bytes);
      for (const Priced& start : starts)
        EXPECT_TRUE(found.peak_bytes < start.offloading.peak_bytes || found.cost < start.offloading.cost);
      ++improved;
    }
  }
  EXPECT_GT(improved, 20);
}

}  // namespace
}  // namespace snug::search
