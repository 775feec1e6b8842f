#include "snug/planner/search/lifetimes.h"

#include <gtest/gtest.h>

#include <stdexcept>
#include <tuple>

#include "snug/planner/search/ladder.h"

namespace snug::search {
namespace {

/// 0 -> 1 -> 2, where 1 may overwrite its input and 2 reads both.
Problem skip_connection() {
  return {{{1, 0, {}, {0}, {}, true}, {1, 0, {0}, {1}, {{0, 0}}, true}, {1, 3, {0, 1}, {2}, {}, true}}, {10, 10, 1}};
}

TEST(Lifetimes, AnInputThatIsReadLaterIsNotOverwritten) {
  const Lifetimes lifetimes = trace_lifetimes(skip_connection(), {0, 1, 2});
  EXPECT_NE(lifetimes.steps[1].writes[0], lifetimes.steps[1].reads[0]);
  EXPECT_EQ(lifetimes.peak_bytes, 24);
  EXPECT_EQ(lifetimes.peak_step, 2);
}

TEST(Lifetimes, ARepeatLetsTheFirstCopyBeOverwritten) {
  const Lifetimes lifetimes = trace_lifetimes(skip_connection(), {0, 1, 0, 2});
  const int shared = lifetimes.steps[0].writes[0];
  EXPECT_EQ(lifetimes.steps[1].writes[0], shared);
  EXPECT_EQ(lifetimes.steps[3].reads, (std::vector{lifetimes.steps[2].writes[0], shared}));
  EXPECT_EQ(lifetimes.buffers[shared].begin, 0);
  EXPECT_EQ(lifetimes.buffers[shared].end, 4);
}

TEST(Lifetimes, ScratchLivesForOneStep) {
  const Lifetimes lifetimes = trace_lifetimes(skip_connection(), {0, 1, 2});
  EXPECT_EQ(lifetimes.steps[0].scratch, -1);
  const Buffer scratch = lifetimes.buffers[lifetimes.steps[2].scratch];
  EXPECT_EQ(std::tuple(scratch.begin, scratch.end, scratch.bytes), std::tuple(2, 3, 3));
}

TEST(Lifetimes, ABufferGoesToOneOutputEvenWhenReadTwice) {
  const Problem problem{{{1, 0, {}, {0}, {}, true}, {1, 0, {0, 0}, {1, 2}, {{1, 0}, {0, 1}}, true}}, {8, 8, 8}};
  const Lifetimes lifetimes = trace_lifetimes(problem, {0, 1});
  EXPECT_EQ(lifetimes.steps[1].writes[1], lifetimes.steps[0].writes[0]);
  EXPECT_EQ(lifetimes.peak_bytes, 16);
}

TEST(Lifetimes, RefusesBadOrdersAndProblems) {
  EXPECT_THROW(trace_lifetimes(skip_connection(), {1, 0, 2}), std::invalid_argument);
  EXPECT_THROW(trace_lifetimes(skip_connection(), {0, 1, 3}), std::invalid_argument);
  Problem other_size = skip_connection();
  other_size.tensor_bytes[1] = 9;
  EXPECT_THROW(build_ladder(other_size), std::invalid_argument);
  Problem two_writers = skip_connection();
  two_writers.tasks[2].writes = {1};
  EXPECT_THROW(build_ladder(two_writers), std::invalid_argument);
}

}  // namespace
}  // namespace snug::search
