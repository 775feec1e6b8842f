#include "snug/planner/search/packing.h"

#include <gtest/gtest.h>

#include <fstream>
#include <numeric>

#include "snug/planner/search/first_fit.h"
#include "snug/planner/search/ladder.h"
#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/skyline_search.h"
#include "tests/planner/search/checks.h"
#include "tests/planner/search/resnet_problem.h"

namespace snug::search {
namespace {

std::vector<Buffer> random_buffers(uint64_t seed, int count, int steps, int64_t unit) {
  Random random(seed);
  std::vector<Buffer> buffers;
  for (int i = 0; i < count; ++i) {
    const int begin = random.below(steps);
    buffers.push_back({begin, begin + 1 + random.below(steps / 2), unit * (1 + random.below(9))});
  }
  return buffers;
}

/// First fit in the order of a lowest packing's offsets is lowest too, so some permutation finds it.
int64_t least_height(const std::vector<Buffer>& buffers) {
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  int64_t least = INT64_MAX;
  int64_t work = 0;
  do {
    least = std::min(least, first_fit(buffers, order, work).height);
  } while (std::next_permutation(order.begin(), order.end()));
  return least;
}

// First fit looks at no later buffer, so a long list, which it keeps in a tree, starts as its short beginning does.
TEST(Packing, FirstFitGivesManyBuffersThePlacesThatItGivesFew) {
  const std::vector<Buffer> buffers = random_buffers(1, 4000, 3000, 256);
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  int64_t work = 0;
  std::vector<int64_t> many = first_fit(buffers, order, work).offsets;
  std::vector<int64_t> few = first_fit(buffers, std::span(order).first(2500), work).offsets;
  many.resize(2500);
  few.resize(2500);
  EXPECT_EQ(many, few);
}

TEST(Packing, IsValidAndKeepsAlignment) {
  for (int seed = 0; seed < 20; ++seed) {
    std::vector<Buffer> buffers = random_buffers(seed, 10 * seed, 40, 256);
    buffers.push_back({0, 40, 0});
    const Packing packing = pack(buffers);
    ASSERT_TRUE(testing::is_valid(buffers, packing)) << "seed " << seed;
    for (int64_t offset : packing.offsets) EXPECT_EQ(offset % 256, 0);
  }
}

TEST(Packing, TakesNothingAndRefusesNonsense) {
  EXPECT_EQ(pack({}).height, 0);
  EXPECT_THROW(pack(std::vector<Buffer>{{0, 1, -1}}), std::invalid_argument);
  EXPECT_THROW(pack(std::vector<Buffer>{{2, 1, 1}}), std::invalid_argument);
}

TEST(Packing, SearchFindsTheLeastHeightOfSmallProblems) {
  for (int seed = 0; seed < 300; ++seed) {
    const std::vector<Buffer> buffers = random_buffers(seed, 7, 6, 1);
    const int64_t least = least_height(buffers);
    SkylineSearch search(buffers);
    const Packing packing{search.fit(least, 1'000'000).value_or(std::vector<int64_t>{}), least};
    EXPECT_TRUE(testing::is_valid(buffers, packing)) << "seed " << seed;
    EXPECT_FALSE(search.fit(least - 1, 1'000'000)) << "seed " << seed;
  }
}

TEST(Packing, StaysWithinTwoPercentOfTheLivePeakOfATrainingStep) {
  const Problem problem = testing::ResNetProblem::build({3, 4, 6, 3});
  for (const Rung& rung : build_ladder(problem)) {
    const std::vector<Buffer> buffers = trace_lifetimes(problem, rung.order).buffers;
    const Packing packing = pack(buffers);
    ASSERT_TRUE(testing::is_valid(buffers, packing));
    EXPECT_LE(packing.height, rung.peak_bytes + rung.peak_bytes / 50);
  }
}

TEST(Packing, SearchFitsThePublishedProblems) {
  constexpr int64_t kCapacity = 1 << 20;
  for (const char* name : {"A", "C", "D", "G", "J", "K"}) {
    std::ifstream file(std::string(SNUG_SHARED_DIR) + "/data/packing/" + name + ".csv");
    if (!file) GTEST_SKIP() << "the published problems are not part of the project";
    std::vector<Buffer> buffers;
    std::string text;
    std::getline(file, text);
    char comma = 0;
    for (Buffer buffer;
         std::getline(file, text, ',') >> buffer.begin >> comma >> buffer.end >> comma >> buffer.bytes;) {
      buffers.push_back(buffer);
    }
    ASSERT_GT(buffers.size(), 100U);
    const auto offsets = SkylineSearch(buffers).fit(kCapacity, 500'000'000);
    EXPECT_TRUE(testing::is_valid(buffers, {offsets.value_or(std::vector<int64_t>{}), kCapacity})) << name;
  }
}

}  // namespace
}  // namespace snug::search
