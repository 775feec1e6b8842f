// Tiles of tokens and strips of pictures change rounding and nothing else. SNUG_GRAPHS sets the length of a long run.

#include <algorithm>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/random.h"
#include "tests/support/fixtures.h"
#include "tests/support/random_model.h"

namespace snug::testing {
namespace {

SNUG_TEST_ON_EACH_DEVICE(Tiles);

// The loss, all gradients end to end, and what evaluation gives after the step has moved the running statistics.
Tensors step_and_evaluate(Trainer trainer, int64_t samples) {
  const OwnedBatch batch = OwnedBatch::random(trainer.fields(), samples, 1);
  Tensors all{{"loss", {trainer.step(batch).loss()}}};
  for (const auto& [name, weight] : weights_of(trainer)) {
    if (PlanImpl::of(trainer.plan()).step.find(Role::gradient, name))
      std::ranges::copy(trainer.gradient(name).values, std::back_inserter(all["gradients"]));
  }
  for (const auto& [name, output] : trainer.evaluate(batch).outputs) all[name] = output.values;
  return all;
}

int64_t largest_activation(const Plan& plan) {
  int64_t most = 0;
  for (const Program& program : PlanImpl::of(plan).step.programs) {
    for (const Node& node : program.graph->nodes()) {
      if (samples_of(node.outputs[0]) == Samples::leading_axis && !node.op->traits().writes_state)
        most = std::max(most, type_of(node.outputs[0]).elements());
    }
  }
  return most;
}

constexpr int64_t kTokens = 67;
constexpr int64_t kFeatures = 8;
constexpr int64_t kWords = 203;

// A gated MLP with dropout inside, and a tied head whose logits are shifted against the labels.
Value next_word_loss(const Scope& s) {
  Value x = embedding(s / "words", s.input("ids", {kTokens}, DType::i64), {kWords, kFeatures});
  x = x + attention(s / "attention", x, x, x, {.causal = true});
  const Value normed = layer_norm(s / "norm", x);
  const Value wide = silu(linear(s / "gate", normed, {4 * kFeatures})) * linear(s / "up", normed, {4 * kFeatures});
  x = x + linear(s / "down", dropout(s / "drop", wide, 0.25F), {kFeatures});
  x = x + attention(s / "again", x, x, x, {.causal = true});
  const Value logits = linear(x, (s / "words").parameter("weight", {kWords, kFeatures}, {}));
  return cross_entropy(transpose(slice(logits, 1, 0, kTokens - 1), 1, 2), s.input("labels", {kTokens - 1}, DType::i64));
}

TEST_P(Tiles, OfTokensKeepMasksAndGradients) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    for (const int64_t micro_batch : {0, 2}) {
      const auto run = [&](Bytes tile_bytes, Budget budget) {
        const PlanOptions options{.batch = 4,
                                  .budget = budget,
                                  .precision = precision,
                                  .micro_batch = micro_batch,
                                  .min_micro_batch = micro_batch > 0 ? micro_batch : 4,
                                  .recompute = budget.kind == Budget::Kind::minimum,
                                  .tile_bytes = tile_bytes,
                                  .loss_scale = 16};
        return step_and_evaluate(make_trainer(loss_model(next_word_loss), Sgd{.lr = 0}, options), 3);
      };
      const Tensors tiled = run(2_KiB, Budget::unlimited());
      expect_close(tiled, run(0, Budget::unlimited()), precision == Precision::fp16 ? 5e-3 : 1e-5);
      if (micro_batch > 0 && precision == Precision::fp16) expect_close(run(2_KiB, Budget::minimum()), tiled, 0);
    }
  }
}

TEST(TilesOfTokens, LeaveNeitherTheLogitsNorTheMlpWhole) {
  const Plan plan = make_plan(loss_model(next_word_loss), Sgd{}, open_device("cpu"),
                              {.batch = 1, .recompute = false, .tile_bytes = 2_KiB});
  EXPECT_LT(largest_activation(plan), kTokens * 4 * kFeatures);
  EXPECT_GE(plan.summary().tiles, 16);
  EXPECT_TRUE(plan.summary().bit_equal);
}

TEST(TilesOfTokens, CutADecoderWithAdaptersToo) {
  const Model model = models::decoder(
      {.tokens = 128, .vocabulary = 301, .layers = 2, .features = 16, .mlp_features = 56, .heads = 4, .key_heads = 1});
  const Device cpu = open_device("cpu");
  for (const int64_t rank : {0, 2}) {
    PlanOptions options{.batch = 1, .recompute = false, .tile_bytes = 0, .check = true};
    options.lora.rank = rank;
    const Plan whole = make_plan(model, Sgd{.lr = 0}, cpu, options);
    options.tile_bytes = 8_KiB;
    const Plan tiled = make_plan(model, Sgd{.lr = 0}, cpu, options);
    EXPECT_LT(largest_activation(tiled), 128 * 56 / 2);
    expect_close(step_and_evaluate(Trainer(tiled, cpu), 1), step_and_evaluate(Trainer(whole, cpu), 1), 1e-5);
  }
}

// The mean of each pixel and its neighbours above and below, with zeros past the edges. It is its own gradient.
CustomOp blur() {
  CustomOp op{.name = "blur", .samples = SampleUse::independent, .reach = {{2, 1}, {3, 0}}};
  op.cpu = [](const KernelCall& call) {
    const int64_t row = call.output.strides[2];
    const int64_t rows = call.output.shape[2];
    const float* in = call.inputs[0].as<float>();
    for (int64_t i = 0; i < call.output.elements(); ++i) {
      const int64_t at = i / row % rows;
      call.output.as<float>()[i] = (in[i] + (at > 0 ? in[i - row] : 0) + (at + 1 < rows ? in[i + row] : 0)) / 3;
    }
  };
  op.gradient = [](const std::vector<Value>&, Value, Value dy) { return std::vector{blur()({dy})}; };
  return op;
}

TEST(Reach, IsCheckedWithTheOp) {
  const Device cpu = open_device("cpu");
  CustomOp op = blur();
  check_op(op, {{.shape = {2, 6, 3}}}, cpu);
  op.reach[2] = 0;
  EXPECT_TRUE(contains(error_of<Error>([&] { check_op(op, {{.shape = {2, 6, 3}}}, cpu); }), "axis 2, past its reach"));
}

// A network of every op that has a halo, with random options, over signals, images or volumes.
class SpatialNetwork {
 public:
  SpatialNetwork(uint64_t seed, bool own_ops) : seed_(seed), own_ops_(own_ops), sides_(1 + draw(3)) {}

  ModelResult operator()(const Scope& root) {
    Shape size(sides_, 5 + draw(4));
    size[draw(2) * (sides_ - 1)] = 19 + draw(20);
    Shape sample = size;
    sample.insert(sample.begin(), 2);
    std::vector made{conv(root / "stem", root.input("inputs", sample), 3, 1, 1, 1)};
    for (int step = 0; step < 7; ++step) made.push_back(layer(root / step, made.back(), made[draw(step + 1)]));
    const Value logits = conv(root / "head", resized(made.back(), made[0].shape()) + made[0], 1, 1, 0, 1);
    const Value labels = root.input("labels", size, DType::i64);
    ModelResult result{{{"logits", logits}}, {{"loss", cross_entropy(logits, labels)}}};
    if (draw(2) == 0) {
      const Value p = softmax(logits, 1);
      const Value target = one_hot(labels, kChannels, 1);
      result.losses.push_back({"dice", 1 - 2 * sum(p * target) / (sum(p) + sum(target))});
    }
    return result;
  }

 private:
  static constexpr int64_t kChannels = 4;

  int64_t draw(int64_t choices) { return static_cast<int64_t>(random_bits(seed_, draws_++) % choices); }

  Value conv(const Scope& s, Value x, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation) {
    const int64_t groups = x.shape()[1] == kChannels ? 1 << draw(3) : 1;
    if (sides_ == 1) return conv1d(s, x, options<Conv1dOptions>(kernel, stride, padding, dilation, groups));
    if (sides_ == 2) return conv2d(s, x, options<Conv2dOptions>(kernel, stride, padding, dilation, groups));
    return conv3d(s, x, options<Conv3dOptions>(kernel, stride, padding, dilation, groups));
  }

  template <typename Options>
  static Options options(int64_t kernel, int64_t stride, int64_t padding, int64_t dilation, int64_t groups) {
    return {.channels = kChannels,
            .kernel = kernel,
            .stride = stride,
            .padding = padding,
            .dilation = dilation,
            .groups = groups,
            .bias = true};
  }

  Value transposed(const Scope& s, Value x) {
    const int64_t kernel = 1 + draw(4);
    const int64_t stride = 1 + draw(sides_ == 3 ? 2 : 3);
    const int64_t padding = draw((kernel + 1) / 2);
    const int64_t dilation = 1 + draw(2);
    const int64_t extra = draw(stride);
    const auto with = [&]<typename Options>(Options result) {
      result = options<Options>(kernel, stride, padding, dilation, 1);
      result.output_padding = extra;
      return result;
    };
    if (sides_ == 1) return conv_transpose1d(s, x, with(ConvTranspose1dOptions()));
    if (sides_ == 2) return conv_transpose2d(s, x, with(ConvTranspose2dOptions()));
    return conv_transpose3d(s, x, with(ConvTranspose3dOptions()));
  }

  Value pooled(Value x) {
    const bool max = draw(2) == 0;
    const int64_t kernel = 2 + draw(2);
    const int64_t stride = 1 + draw(3);
    if (sides_ == 1) return (max ? max_pool1d : avg_pool1d)(x, {kernel, stride, 1});
    if (sides_ == 2) return (max ? max_pool2d : avg_pool2d)(x, {kernel, stride, 1});
    return (max ? max_pool3d : avg_pool3d)(x, {kernel, stride, 1});
  }

  Value resized(Value x, const Shape& to) {
    const Interpolation mode = draw(3) == 0 ? Interpolation::nearest : Interpolation::linear;
    const bool corners = mode == Interpolation::linear && draw(2) == 0;
    if (sides_ == 1) return resize1d(x, {to[2], mode, corners});
    if (sides_ == 2) return resize(x, {{to[2], to[3]}, mode, corners});
    return resize3d(x, {{to[2], to[3], to[4]}, mode, corners});
  }

  Value padded(Value x) {
    if (sides_ != 2) return concat({x, slice(x, 2, x.shape()[2] / 2, x.shape()[2])}, 2);
    const auto mode = static_cast<Border>(draw(3));
    const auto amount = [&](int axis) { return draw(std::min<int64_t>(x.shape()[axis], 6)); };
    return pad(x, {amount(3), amount(3), amount(2), amount(2), mode, mode == Border::constant ? 0.5F : 0});
  }

  Value layer(const Scope& s, Value x, Value other) {
    // Neither too small for a window nor too slow.
    if (element_count(x.shape()) / x.shape()[0] > 8000) return pooled(x);
    const bool tiny = element_count(x.shape()) / x.shape()[0] < 8 * kChannels;
    switch (tiny ? 3 : draw(12)) {
      case 0: {
        const int64_t kernel = 1 + draw(4);
        const int64_t dilation = 1 + draw(2);
        const int64_t stride = 1 + draw(3);
        return tanh(conv(s, x, kernel, stride, (kernel * dilation) / 2 + draw(3), dilation));
      }
      case 1: return transposed(s, x);
      case 2: return pooled(x);
      case 3: return conv(s, concat({resized(x, other.shape()), other}), 3, 1, 1, 1);
      case 4: return padded(x);
      case 5: return silu(batch_norm(s, x + 3));
      case 6: return group_norm(s, x, {.groups = 1 << draw(3)});
      case 7: return dropout(s, x, 0.25F);
      case 8: return x * sigmoid(mean(x, {2}, true));
      case 9: return roll(x, 2, 2) + softmax(x, 1 + static_cast<int>(draw(2)));
      case 10: return sides_ == 2 && own_ops_ ? blur()({x}) : x;
      default: return x + resized(other, x.shape());
    }
  }

  uint64_t seed_;
  uint64_t draws_ = 0;
  bool own_ops_;
  int64_t sides_;
};

// A GPU gets fewer graphs, as it first tunes the convolutions of each strip.
TEST_P(Tiles, StripsLeaveNoSeamsInRandomNetworks) {
  const uint64_t graphs = setting("SNUG_GRAPHS", GetParam() == "cpu" ? 24 : 6);
  for (uint64_t seed = setting("SNUG_FIRST_GRAPH", 0); seed < graphs; ++seed) {
    SCOPED_TRACE("graph " + std::to_string(seed));
    const Model model([=, cpu = GetParam() == "cpu"](const Scope& root) { return SpatialNetwork(seed, cpu)(root); });
    PlanOptions options{.batch = 3, .min_micro_batch = 3, .recompute = false, .freeze_norm = seed % 4 == 0};
    const Tensors whole = step_and_evaluate(make_trainer(model, Sgd{.lr = 0}, options), 2);
    options.tile = 3 + static_cast<int64_t>(seed % 7);
    options.rewrite = seed % 5 > 0;
    Trainer tiled = make_trainer(model, Sgd{.lr = 0}, options);
    EXPECT_GE(tiled.plan().summary().tiles, 3);
    expect_close(step_and_evaluate(std::move(tiled), 2), whole, 1e-4);
  }
}

TEST_P(Tiles, StripsKeepTheResultsOfRandomGraphsAndTheBudgetTheirBits) {
  const uint64_t graphs = setting("SNUG_GRAPHS", GetParam() == "cpu" ? 8 : 4);
  for (uint64_t seed = setting("SNUG_FIRST_GRAPH", 0); seed < graphs; ++seed) {
    SCOPED_TRACE("graph " + std::to_string(seed));
    const Model model = random_model(seed, {.kinks = false});
    PlanOptions options{.batch = 3, .min_micro_batch = 3, .recompute = false, .freeze_norm = seed % 3 == 0};
    const bool half = seed % 2 == 1;
    options.precision = half ? Precision::fp16 : Precision::fp32;
    options.loss_scale = 16;
    const Tensors whole = step_and_evaluate(make_trainer(model, Sgd{.lr = 0}, options), 2);
    options.tile = 5;
    const Tensors tiled = step_and_evaluate(make_trainer(model, Sgd{.lr = 0}, options), 2);
    expect_close(tiled, whole, half ? 2e-2 : 1e-4);
    if (seed % 8 > 0) continue;
    options.recompute = true;
    options.budget = Budget::minimum();
    expect_close(step_and_evaluate(make_trainer(model, Sgd{.lr = 0}, options), 2), tiled, 0);
  }
}

Model two_layers(Size2 size, const std::function<Value(Value)>& between) {
  return classifier({3, size.height, size.width}, [between](const Scope& s, Value x) {
    x = silu(conv2d(s / "first", x, {.channels = 32, .kernel = 3, .padding = 1}));
    return conv2d(s / "second", between(x), {.channels = 3, .kernel = 3, .padding = 1});
  });
}

TEST(Strips, AreChosenOnlyWhereTheBudgetNeedsThem) {
  const Model model = two_layers({83, 32}, std::identity());
  const Device cpu = open_device("cpu");
  PlanOptions options{.batch = 1, .budget = Budget::unlimited(), .tile_bytes = 64_KiB, .check = true};
  const Plan roomy = plan_with_link(model, Sgd{.lr = 0}, cpu, options);
  EXPECT_EQ(roomy.summary().tiles, 1);
  EXPECT_TRUE(roomy.summary().bit_equal);

  options.budget = Budget::minimum();
  const Plan tight = plan_with_link(model, Sgd{.lr = 0}, cpu, options);
  EXPECT_EQ(tight.summary().tiles, 8);
  EXPECT_FALSE(tight.summary().bit_equal);
  EXPECT_TRUE(contains(report(tight), "the budget cuts the pictures into strips"));
  for (const Role role : {Role::input, Role::piece_inbox})
    EXPECT_GE(PlanImpl::of(tight).step.find(role, "labels")->offset, kHostBase);
  EXPECT_GE(PlanImpl::of(tight).step.find(Role::output, "logits")->offset, kHostBase);
  expect_close(step_and_evaluate(Trainer(tight, cpu), 1), step_and_evaluate(Trainer(roomy, cpu), 1), 1e-5);
}

TEST(Strips, TakeATensorPastTheLimitOfTheGpusKernels) {
  const Plan plan = make_plan(two_layers(9001, std::identity()), Sgd{}, open_device("rtx3060"),
                              {.batch = 1, .budget = 3_GiB, .recompute = false});
  EXPECT_LT(largest_activation(plan), int64_t{1} << 28);
  EXPECT_TRUE(plan.summary().bit_equal);  // there is no plan without them
  // A pixel's share of the gradient is then what it is in a picture of 1024x1024.
  EXPECT_EQ(PlanImpl::of(plan).step.find(Role::control, kLossScale)->init.amount, 64 * PlanOptions().loss_scale);
}

TEST(Strips, LetAUNetPredictAPictureThatIsLargerThanTheCard) {
  const Plan plan = make_evaluation_plan(models::unet({.size = 8192}), open_device("rtx3060"),
                                         {.batch = 1, .budget = 3_GiB, .recompute = false});
  EXPECT_EQ(plan.summary().tiles, 32);
  EXPECT_GE(PlanImpl::of(plan).step.find(Role::output, "logits")->offset, kHostBase);
}

TEST(Strips, ARefusalNamesTheOpThatNeedsItsWholeInput) {
  const Model model = two_layers(4096, [](Value x) { return cast(softmax(x, 2), x.dtype()); });
  const std::string text = error_of<BudgetError>([&] {
    make_plan(model, Sgd{}, open_device("rtx3060"),
              {.batch = 1, .budget = 1_GiB, .recompute = false, .offload = false});
  });
  EXPECT_TRUE(contains(text, "softmax' cannot run in strips, and needs its whole input of [1,32,4096,4096]"));
}

}  // namespace
}  // namespace snug::testing
