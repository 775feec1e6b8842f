#include "snug/ops/conv/resample.h"
#include "snug/runtime/ir/graph.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Dense);

// A gradient gathers over `readers`, so one that it missed would be lost without a sign.
void expect_all_readers(const AxisMap& axis, int run) {
  std::vector<AxisMap::Span> spans;
  for (int first = 0; first < axis.input; first += run) {
    spans.push_back(axis.readers({first, std::min(first + run, axis.input) - 1}));
    ASSERT_TRUE(spans.back().first >= 0 && spans.back().last < axis.output);
  }
  for (int at = 0; at < axis.output; ++at) {
    const AxisMap::Blend blend = axis.sources(at);
    for (const int source : {blend.low, blend.high}) {
      if (source < 0 || blend.weight(source) == 0) continue;
      const AxisMap::Span span = spans.at(source / run);
      if (at < span.first || at > span.last) FAIL() << axis.input << " to " << axis.output << " misses " << at;
    }
  }
}

TEST(AxisMap, KnowsEveryReaderOfAPosition) {
  Graph graph;
  const auto check = [](Value y) {
    const auto* op = made_by<Resample>(y);
    for (int run = 1; op && run <= 4; run += 3) expect_all_readers(op->map.x, run);
  };
  for (const int64_t input : {1, 2, 3, 7, 10, 25, 1333, 100003}) {
    const Value x = graph.root().input(std::to_string(input), {1, 1, input});
    for (const int64_t output : {1, 2, 3, 5, 14, 21, 100, 167, 4096, 1 << 20}) {
      check(resize(x, {.size = {1, output}}));
      check(resize(x, {.size = {1, output}, .align_corners = true}));
      check(resize(x, {{1, output}, Interpolation::nearest}));
    }
    for (int64_t left = 1 - input; input <= 10 && left < input; ++left) {
      for (int64_t right = 1 - input - std::min<int64_t>(left, 0); right < input; ++right) {
        for (const Border mode : {Border::constant, Border::replicate, Border::reflect}) {
          check(pad(x, {.left = left, .right = right, .mode = mode}));
        }
      }
    }
  }
}

TEST_P(Dense, GroupNormsVarianceSurvivesALargeMean) {
  const Model model([](const Scope& s) {
    const Value y = group_norm(s / "norm", s.input("x", {8, 32, 32}), {.groups = 2});
    return ModelResult{{{"y", y}}, {{"loss", mean(y)}}};
  });
  Trainer trainer = make_trainer(model, Sgd{}, {.batch = 2});
  OwnedBatch batch = OwnedBatch::random(trainer.fields(), 2, 0);
  const std::vector<float> expected = trainer.evaluate(batch).outputs.at("y").values;
  for (float& value : batch.float_tensors.at("x").values) value += 4096;
  EXPECT_LT(relative_error(trainer.evaluate(batch).outputs.at("y").values, expected), 1e-3);
}

TEST(DenseErrors, NameTheOpAndTheCause) {
  Graph graph({.samples = 2});
  const Scope s = graph.root();
  const Value x = s.input("x", {6, 8, 8});
  EXPECT_EQ(error_of([&] { resize(x, {}); }), "resize: a side of 0 is outside 1 to 1048576");
  EXPECT_EQ(error_of([&] {
              resize(x, {4, Interpolation::nearest, true});
            }),
            "resize: align_corners is not for nearest");
  EXPECT_EQ(error_of([&] { pad(x, {.top = 8, .mode = Border::reflect}); }),
            "pad: a side of 8 is too short to reflect 8");
  EXPECT_EQ(error_of([&] { pad(x, {.left = -9, .right = 4}); }), "pad: cannot pad a side of 8 by -9");
  EXPECT_EQ(error_of([&] { concat({}); }), "concat: needs at least 1 part");
  EXPECT_EQ(error_of([&] { concat({x, x}, 0); }), "concat: axis 0 of [2,6,8,8] holds the batch's samples");
  EXPECT_EQ(error_of([&] { concat({x, x}, 4); }), "concat: [2,6,8,8] has no axis 4");
  EXPECT_EQ(error_of([&] {
              concat({x, max_pool2d(x, {})});
            }),
            "concat: [2,6,8,8] and [2,6,4,4] differ in more than axis 1");
  EXPECT_EQ(error_of([&] { group_norm(s / "n", x); }),
            "n: group_norm: 32 groups do not divide the channels of [2,6,8,8]");
  const auto transposed = [&](const ConvTranspose2dOptions& options) {
    return error_of([&] { conv_transpose2d(s / "up", x, options); });
  };
  EXPECT_EQ(transposed({.channels = 4, .stride = 2, .output_padding = 2}),
            "up: conv_transpose2d: the output padding 2 must be at least 0 and less than the stride 2");
  EXPECT_EQ(transposed({.channels = 4, .padding = 4}), "up: conv_transpose2d: a padding of 4 leaves no output");
  EXPECT_EQ(transposed({.channels = 4, .stride = -1}), "up: conv_transpose2d: stride -1 is outside 1 to 32768");
}

}  // namespace
}  // namespace snug::testing
