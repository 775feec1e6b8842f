// LoRA and the storage of frozen weights, on models that are no decoders.

#include "snug/train/files/adapters.h"

#include <array>
#include <cmath>

#include "tests/support/run_folder.h"

namespace snug::testing {
namespace {

class Adapters : public RunInFolder {
 protected:
  // Its blocks have each way to write a linear layer, and sizes that fill no whole blocks of 64.
  static Model model() {
    return classifier({3, 10}, [](const Scope& s, Value x) {
      for (const int i : {0, 1}) {
        const Scope block = s / "blocks" / i;
        const Value wide = gelu(linear(block / "up", layer_norm(block / "norm", x), {.features = 14}));
        x = x + matmul(wide, (block / "down").parameter("weight", {14, 10}, Init::normal(0.3F)));
      }
      return linear(s / "head", flatten(x), {.features = 3});
    });
  }

  Trainer trainer(PlanOptions settings, const TrainerOptions& start = {}) const {
    settings.batch = 4;
    settings.check = true;
    return {make_plan(model(), Sgd{.lr = 0.2}, device, settings), device, start};
  }
  static OwnedBatch batch_for(const Trainer& trainer) { return OwnedBatch::random(trainer.fields(), 4, 1); }
  static std::vector<float> logits(Trainer& trainer) {
    return trainer.evaluate(batch_for(trainer)).outputs["logits"].values;
  }
  static void train(Trainer& trainer) {
    for (int step = 0; step < 3; ++step) trainer.step(batch_for(trainer));
  }

  const std::filesystem::path base = folder / "base";
  const std::filesystem::path adapter = folder / "adapter";
};

TEST_F(Adapters, StartAsTheModelAndChangeOnlyThemselves) {
  Trainer plain = trainer({});
  Trainer adapted = trainer({.lora = {.rank = 2}});
  EXPECT_EQ(logits(adapted), logits(plain));
  const Tensors before = weights_of(adapted);
  EXPECT_EQ(before.size(), plain.weight_names().size() + 8);
  train(adapted);
  for (const auto& [name, values] : weights_of(adapted))
    EXPECT_EQ(values != before.at(name), name.find(".lora_") != std::string::npos) << name;
}

TEST_F(Adapters, GiveTheSameAnswersSavedOrMerged) {
  trainer({}, {.seed = 5}).save_weights(base);
  for (const Frozen frozen : {Frozen::automatic, Frozen::nf4}) {
    Trainer adapted =
        trainer({.lora = {.rank = 3, .alpha = 2, .trains_head = true}, .frozen = frozen}, {.weights = base});
    train(adapted);
    adapted.save_weights(adapter);
    EXPECT_EQ(SafetensorsFile(adapter).entries().size(), 8 + 2);
    const SavedAdapters saved = read_adapters(adapter);
    Trainer again = trainer({.lora = saved.lora, .frozen = frozen}, {.weights = saved.base, .adapter = adapter});
    EXPECT_EQ(logits(again), logits(adapted));
    adapted.save_merged(folder / "merged", adapter);
    Trainer merged = trainer({}, {.weights = folder / "merged"});
    EXPECT_LT(relative_error(logits(merged), logits(adapted)), 1e-5);
  }
}

TEST_F(Adapters, NoticeThatTheirBaseHasBeenReplaced) {
  const PlanOptions options{.batch = 4, .lora = {.rank = 2}};
  trainer({}, {.seed = 5}).save_weights(base);
  trainer(options, {.weights = base}).save_weights(adapter);
  const auto score_on = [&](const std::filesystem::path& weights) {
    const Plan plan = make_evaluation_plan(model(), device, options);
    return error_of([&] { Trainer(plan, device, {.weights = weights, .adapter = adapter}); });
  };
  EXPECT_EQ(score_on(base), "no error");
  trainer({}, {.seed = 6}).save_weights(base);
  EXPECT_TRUE(contains(score_on(base), "have changed since"));
  std::filesystem::rename(base, folder / "another");
  EXPECT_EQ(score_on(folder / "another"), "no error");
}

TEST_F(Adapters, ResumeOnlyOnTheirOwnBase) {
  trainer({}, {.seed = 5}).save_weights(base);
  Trainer first = trainer({.lora = {.rank = 2}}, {.weights = base});
  train(first);
  first.save_state(options.state);
  Trainer second = trainer({.lora = {.rank = 2}}, {.weights = base});
  second.load_state(options.state);
  expect_close(weights_of(second), weights_of(first), 0);
  EXPECT_TRUE(
      contains(error_of([&] { trainer({.lora = {.rank = 2}}).load_state(options.state); }), "lie on other weights"));
  EXPECT_TRUE(contains(error_of([&] {
                         trainer({.lora = {2, 1}}, {.weights = base}).load_state(options.state);
                       }),
                       "its LoRA alpha is 4, not 1"));
}

TEST_F(Adapters, NarrowStorageChangesNoBit) {
  for (const Precision precision : {Precision::fp16, Precision::bf16}) {
    Trainer wide = trainer({.precision = precision, .freeze = {"blocks.1"}});
    Trainer narrow = trainer({.precision = precision, .freeze = {"blocks.1"}, .frozen = Frozen::narrow});
    train(wide);
    train(narrow);
    EXPECT_EQ(logits(narrow), logits(wide));
    EXPECT_LT(narrow.plan().summary().breakdown.weights, wide.plan().summary().breakdown.weights);
  }
}

TEST_F(Adapters, ByteFloatsAreRead) {
  const std::string header = R"({"a":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[0,4]},)"
                             R"("b":{"dtype":"F8_E5M2","shape":[4],"data_offsets":[4,8]}})";
  put(base, static_cast<char>(header.size()) + std::string(7, 0) + header + "\x38\xfe\x01\x2a" + "\x3c\xfb\x01\x7c");
  const SafetensorsFile file(base);
  std::array<float, 4> values{};
  file.read(file.entries().at("a"), 0, 4, values.data(), DType::f32);
  EXPECT_EQ(values, (std::array{1.F, -448.F, 0x1p-9F, 0.3125F}));
  file.read(file.entries().at("b"), 0, 4, values.data(), DType::f32);
  EXPECT_EQ(values, (std::array{1.F, -57344.F, 0x1p-16F, INFINITY}));
}

}  // namespace
}  // namespace snug::testing
