#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

std::string error_from(const std::function<Value(const Scope&, Value)>& network) {
  const Model model = loss_model([&](const Scope& s) { return mean(network(s, s.input("x", {6, 8, 8}))); });
  return error_of([&] { make_plan(model, {}, open_device("cpu"), {.batch = 2}); });
}

TEST(ShapeErrors, NameTheBlockOfAnOpWithNoScope) {
  EXPECT_EQ(error_from([](const Scope& s, Value x) {
              const Scope block = s / "layer2" / 0;
              const Value y = conv2d(block / "conv1", x, {.channels = 4, .stride = 2});
              return y + conv2d(block / "downsample" / 0, x, {.channels = 4});
            }),
            "layer2.0: add: [2,4,4,4] and [2,4,8,8] differ");
}

TEST(ShapeErrors, NameTheScopeTheOpAndTheShapes) {
  const auto conv = [](const Conv2dOptions& options) {
    return error_from([&](const Scope& s, Value x) { return conv2d(s / "c", x, options); });
  };
  EXPECT_EQ(conv({.channels = 4, .kernel = 9}), "c: conv2d: a 9x9 kernel does not fit [2,6,8,8]");
  EXPECT_EQ(conv({.channels = 4, .groups = 4}),
            "c: conv2d: 4 groups do not divide the channels of [2,6,8,8] and the 4 outputs");
  EXPECT_EQ(conv({.channels = 4, .stride = 0}), "c: conv2d: stride 0 is outside 1 to 32768");
  EXPECT_EQ(conv({}), "c: conv2d: needs at least 1 output channel, not 0");
  EXPECT_EQ(error_from([](const Scope& s, Value x) {
              return linear(s / "fc", sum(x, {1, 2, 3}), {.features = 3});
            }),
            "fc: linear: axis 0 of [2] holds the batch's samples");
  EXPECT_EQ(error_from([](const Scope&, Value x) { return max_pool2d(flatten(x), {}); }),
            "max_pool2d: needs [samples,channels,height,width], not [2,384]");
  EXPECT_EQ(error_from([](const Scope&, Value x) { return sum(x, {4}); }), "sum: [2,6,8,8] has no axis 4");
  EXPECT_EQ(error_from([](const Scope& s, Value x) { return cross_entropy(x, s.input("labels", {}, DType::i64)); }),
            "cross_entropy: logits [2,6,8,8] and labels [2] do not match");
  EXPECT_EQ(error_from([](const Scope& s, Value x) { return dropout(s / "d", x, 1.5F); }),
            "d: dropout: rate 1.5 is outside 0 to 1");
}

TEST(ShapeErrors, NameWhatAnOpCannotTake) {
  EXPECT_EQ(error_from([](const Scope&, Value x) { return cast(x, DType::i64); }),
            "cast: gives only fp32, fp16 or bf16, not int64");
  EXPECT_EQ(error_from([](const Scope& s, Value x) {
              return cross_entropy(reshape(x, {-1, 6, 64}), s.input("labels", {6}, DType::i64));
            }),
            "cross_entropy: logits [2,6,64] and labels [2,6] do not match");
  EXPECT_EQ(error_from([](const Scope&, Value x) {
              return normalize(x, {.mean = {0, std::numeric_limits<float>::infinity(), 0}});
            }),
            "normalize: each mean must be finite");
  EXPECT_TRUE(contains(error_from([](const Scope& s, Value x) {
                         const CustomOp op{.name = "odd",
                                           .workspace = [](const std::vector<Shape>&) { return Bytes{-8}; }};
                         return op({x}) * s.parameter("w", {}, Init::constant(1));
                       }),
                       "odd: it asks for a workspace of -8 bytes"));
}

TEST(ShapeErrors, ASharedParameterKeepsItsShape) {
  EXPECT_EQ(error_from([](const Scope& s, Value x) {
              return conv2d(s / "c", conv2d(s / "c", x, {.channels = 4}), {.channels = 4});
            }),
            "c.weight: declared as fp32 [4,6,1,1] and again as fp32 [4,4,1,1]");
}

TEST(ShapeErrors, AnEmptyValueOrAnUntrainableLossIsRefused) {
  EXPECT_TRUE(contains(error_from([](const Scope&, Value x) { return x + Value(); }), "empty Value"));
  EXPECT_TRUE(contains(error_from([](const Scope&, Value x) { return x; }), "no parameter that is trained"));
  const Model unreduced = loss_model([](const Scope& s) { return s.input("x", {3}); });
  EXPECT_TRUE(contains(error_of([&] { make_plan(unreduced, {}, open_device("cpu")); }), "[256,3], not a scalar"));
}

}  // namespace
}  // namespace snug::testing
