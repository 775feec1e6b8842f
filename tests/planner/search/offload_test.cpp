#include "snug/planner/search/offload.h"

#include <gtest/gtest.h>

#include <numeric>

#include "snug/planner/search/random.h"
#include "tests/planner/search/random_problem.h"

namespace snug::search {
namespace {

std::vector<Offloading> lowered(const Problem& problem, const Streamed& streamed, const Link& link) {
  Order order(problem.tasks.size());
  std::iota(order.begin(), order.end(), 0);
  const Rung plain{order, trace_lifetimes(problem, order).peak_bytes, static_cast<double>(order.size())};
  return Offloader(problem, {plain}).lower(streamed, link);
}

// Makes a tensor of 100 bytes that nothing can make again, works for 9 units with 100 more in the middle one, and reads
// it.
std::vector<Offloading> ladder_with(const Link& link) {
  Problem problem{.tasks = {{.cost = 1, .writes = {0}, .repeatable = false}}, .tensor_bytes = {100}};
  for (int i = 0; i < 9; ++i) problem.tasks.push_back({.cost = 1, .scratch_bytes = i == 4 ? 100 : 0});
  problem.tasks.push_back({.cost = 1, .reads = {0}});
  return lowered(problem, {}, link);
}

// Ten tasks of one unit, each with its own state of 100 bytes.
std::vector<Offloading> layers_with(bool writes, const Link& link) {
  Problem problem{.states = 10};
  for (int i = 0; i < 10; ++i) problem.tasks.push_back({.cost = 1, .states = {{i, writes}}});
  return lowered(problem, Streamed(10, 100), link);
}

TEST(Offload, CostsOnlyItsDragWhileItHidesBehindWork) {
  const auto ladder = ladder_with({.cost_per_byte = 0.035, .drag_per_copy = 0.125, .host_bytes = 100});
  ASSERT_EQ(ladder.size(), 2U);
  EXPECT_EQ(ladder[0].copies, 0);
  EXPECT_EQ(ladder[1].peak_bytes, 100);
  EXPECT_DOUBLE_EQ(ladder[1].cost, 11.25);
}

TEST(Offload, CountsTheWaitForASlowLink) {
  const Offloading lowest = ladder_with({.cost_per_byte = 0.055, .host_bytes = 100}).back();
  EXPECT_EQ(lowest.peak_bytes, 100);
  EXPECT_NEAR(lowest.cost, 11 + 2 * (5.5 - 4), 1e-9);
}

TEST(Offload, KeepsToTheHostLimit) { EXPECT_EQ(ladder_with({.cost_per_byte = 0.01, .host_bytes = 99}).size(), 1U); }

// A tensor of 100 bytes is idle over a step with as much scratch. It can wait on the host, or be made again for 1 unit.
TEST(Offload, PaysALittleTimeToPinLess) {
  Problem problem{.tasks = {{.cost = 1, .writes = {0}}}, .tensor_bytes = {100}};
  for (int i = 0; i < 9; ++i) problem.tasks.push_back({.cost = 1, .scratch_bytes = i == 4 ? 100 : 0});
  problem.tasks.insert(problem.tasks.begin() + 1, {.cost = 1, .reads = {0}});
  problem.tasks.push_back({.cost = 1, .reads = {0}});
  const Order once{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const Order twice{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 0, 11};
  const auto pinned = [&](double share, int64_t unpriced) {
    const Link link{
        .cost_per_byte = 0.001, .host_bytes = 100, .share_per_host_byte = share, .unpriced_host_bytes = unpriced};
    return Offloader(problem, {{once, 200, 12}, {twice, 100, 13}}).lower({}, link).back().host_bytes;
  };
  EXPECT_EQ(pinned(0.0005, 0), 100);
  EXPECT_EQ(pinned(0.001, 0), 0);
  EXPECT_EQ(pinned(0.001, 50), 100);
}

TEST(Streaming, HidesAllButTheFirstFetchWithRoomForTwoLayers) {
  const auto ladder = layers_with(false, {.cost_per_byte = 0.005});
  ASSERT_EQ(ladder.size(), 2U);
  EXPECT_EQ(ladder[0].peak_bytes, 200);
  EXPECT_NEAR(ladder[0].cost, 10 + 0.5, 1e-9);
  EXPECT_EQ(ladder[1].peak_bytes, 100);
  EXPECT_NEAR(ladder[1].cost, 10 + 10 * 0.5, 1e-9);
  EXPECT_EQ(ladder[1].copies, 10);
  EXPECT_EQ(ladder[1].host_bytes, 0);
}

TEST(Streaming, StoresWhatWasWritten) {
  const Offloading lowest = layers_with(true, {.cost_per_byte = 0.005}).back();
  EXPECT_EQ(lowest.copies, 20);
  EXPECT_NEAR(lowest.cost, 10 + 20 * 0.5, 1e-9);
}

TEST(Link, SlowsBothDirectionsWhileBothRun) {
  const std::vector<double> starts{0, 1, 2, 3};
  const Trip beside{{1, 1}, 100};
  EXPECT_DOUBLE_EQ(added_cost({.cost_per_byte = 0.01, .duplex_share = 0.5}, starts, {beside}, {}), 0);
  EXPECT_DOUBLE_EQ(added_cost({.cost_per_byte = 0.01, .duplex_share = 0.5}, starts, {beside}, {beside}), 1);
}

TEST(Offload, RungsFallAsTheirLifetimesSay) {
  int offloading = 0;
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = testing::random_problem(seed, 10 + seed, true);
    Random random(seed);
    Streamed streamed(problem.states = seed % 5);
    for (int64_t& bytes : streamed) bytes = random.below(20);
    for (Task& task : problem.tasks) {
      if (problem.states > 0 && random.one_in(2))
        task.states.push_back({random.below(problem.states), random.one_in(3)});
    }
    const Link link{.cost_per_byte = 1.0 + seed % 7, .drag_per_copy = 0.1, .host_bytes = 40};
    Offloader offloader(problem, build_ladder(problem));
    for (int search = 0; search < 2 && seed % 3 == 0; ++search)
      offloader.add_tight_rungs(find_tight_rungs(problem, offloader.tight_start(), link.cost_per_byte, search));
    const std::vector<Offloading> ladder =
        seed % 3 > 0 ? offloader.lower(streamed, link) : offloader.lower_tightly(streamed, link);
    for (size_t i = 0; i < ladder.size(); ++i) {
      const Order& order = offloader.ladder()[ladder[i].rung].order;
      const std::vector<Absence> absences = offloader.absences(streamed, link, ladder[i]);
      EXPECT_EQ(ladder[i].peak_bytes, trace_lifetimes(problem, order, streamed, absences).peak_bytes);
      EXPECT_LE(ladder[i].host_bytes, link.host_bytes);
      offloading += ladder[i].host_bytes > 0 ? 1 : 0;
      if (i == 0) continue;
      EXPECT_LT(ladder[i].peak_bytes, ladder[i - 1].peak_bytes);
      EXPECT_GE(ladder[i].cost, ladder[i - 1].cost);
    }
  }
  EXPECT_GT(offloading, 30);
}

}  // namespace
}  // namespace snug::search
