// Weights as PyTorch's users save them.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>

#include "snug/train/files/safetensors.h"
#include "tests/support/run_folder.h"

namespace snug::testing {
namespace {

class SavedWeights : public RunInFolder {
 protected:
  using Names = std::vector<std::pair<std::string, std::string>>;  // a pattern, and a name in the file for each match

  static Model model(int64_t classes) {
    return classifier({2}, [classes](const Scope& s, Value x) {
      for (const char* name : {"a", "b"})
        x = layer_norm(s / "body" / name / "LayerNorm", linear(s / "body" / name / "dense", x, {.features = 2}));
      return linear(s / "head", linear(s / "body" / "pooler", x, {.features = 2}), {.features = classes});
    });
  }

  // The weights that start new, or the refusal. All the others must have the source's values.
  std::string load(const Names& names, int64_t classes = 2, TrainerOptions start = {}, bool trains = true) const {
    std::vector<std::pair<std::string, TensorType>> types;
    std::string values;
    for (const auto& [pattern, theirs] : names) {
      for (const std::string& name : source.weight_names()) {
        if (!std::regex_match(name, std::regex(pattern))) continue;
        const Array array = source.weight(name);
        types.emplace_back(std::regex_replace(name, std::regex('^' + pattern + '$'), theirs), TensorType{array.shape});
        values.append(reinterpret_cast<const char*>(array.values.data()), array.values.size() * sizeof(float));
      }
    }
    put(start.weights = folder / "file", safetensors_header(types) + values);
    try {
      const Trainer trainer(trains ? make_plan(model(classes), Sgd(), device, {.batch = 2})
                                   : make_evaluation_plan(model(classes), device, {.batch = 2}),
                            device, start);
      for (const std::string& name : trainer.weight_names()) {
        const bool is_new = std::ranges::count(trainer.new_weights(), name) > 0;
        EXPECT_TRUE(is_new || trainer.weight(name).values == source.weight(name).values) << name;
      }
      return fmt::format("{}", fmt::join(trainer.new_weights(), " "));
    } catch (const InputError& error) {
      return error.what();
    }
  }

  const Trainer source{make_plan(model(2), Sgd(), device, {.batch = 2}), device, {.seed = 1}};
  const std::string head = "head.weight head.bias";
};

TEST_F(SavedWeights, LoadUnderAnyPrefix) {
  for (const char* name : {"$&", "module.$&", "_orig_mod.$&", "module._orig_mod.$&", "state_dict.model.$&"}) {
    EXPECT_EQ(load({{".*", name}}), "") << name;
    EXPECT_EQ(load({{".*", name}}, 2, {}, false), "") << name;
    EXPECT_EQ(load({{".*", name}}, 5), head) << name;
  }
  EXPECT_EQ(load({{"body(.*)", "body._orig_mod$1"}, {"head.*", "$&"}}), "");
  EXPECT_EQ(load({{".*", "model.$&"}, {"head.bias", "criterion.weight"}}), "");
  EXPECT_EQ(load({{".*", "module.$&"}}, 5, {.prefixes = {{"", "module"}}}), head);
}

TEST_F(SavedWeights, TwoCopiesNeedAChoice) {
  const Names both{{".*", "model.$&"}, {".*", "ema.$&"}};
  EXPECT_TRUE(contains(load(both), "twice, as 'ema.body.a.dense.weight' and as 'model.body.a.dense.weight'"));
  EXPECT_EQ(load(both, 2, {.prefixes = {{"", "ema"}}}), "");
  EXPECT_TRUE(contains(load(both, 2, {.prefixes = {{"", "emma"}}}), "missing: emma.body"));
}

TEST_F(SavedWeights, AnAbsentHeadAndPoolerStartNewInTraining) {
  EXPECT_EQ(load({{"body.*", "$&"}}), head);
  EXPECT_EQ(load({{"body.(.*)", "$1"}}), head);
  const Names masked_lm{{"body.[ab].*", "$&"}, {"head.bias", "cls.predictions.bias"}};
  EXPECT_EQ(load(masked_lm), "body.pooler.weight body.pooler.bias " + head);
  EXPECT_EQ(load(masked_lm, 2, {.prefixes = {{"body", "body"}}}), load(masked_lm));
  EXPECT_TRUE(contains(load({{"body.*", "$&"}}, 2, {}, false), "missing: head.weight"));
}

TEST_F(SavedWeights, ThoseOfASmallerOrLargerModelAreRefused) {
  EXPECT_TRUE(contains(load({{"body.a.*", "$&"}}), "missing: body.b.dense.weight"));
  EXPECT_TRUE(contains(load({{"(body.[ab]|head).*", "$&"}}), "missing: body.pooler.weight"));
  EXPECT_TRUE(contains(load({{"body.*", "$&"}, {"body.b(.*)", "body.b.more$1"}}), "unexpected: body.b.more"));
  EXPECT_TRUE(contains(load({{".*", "$&"}, {"head(.*)", "more$1"}}), "unexpected: more"));
}

// Pictures with names, stretched to any size.
class Stretched : public Dataset {
 public:
  int64_t size() const override { return 2; }
  void read(int64_t index, const Sample& sample) const override {
    std::ranges::fill(sample.floats("inputs"), 0);
    sample.integers("labels")[0] = index;
  }
  std::vector<std::string> class_names() const override { return {"cat", "dog"}; }
  Preparation preparation() const override { return {Resize::whole}; }
};

TEST_F(SavedWeights, TellHowTheirTrainingPreparedAPicture) {
  const Model pictures =
      classifier({3, 2, 4}, [](const Scope& s, Value x) { return linear(s / "fc", flatten(x), {.features = 2}); });
  Trainer trainer(make_plan(pictures, Sgd(), device, {.batch = 2}), device);
  for (const Batch& batch : Loader(std::make_shared<Stretched>(), trainer)) trainer.step(batch);
  evaluate(trainer, synthetic(2).train);
  trainer.save_weights(options.weights, {.model = "mine"});
  trainer.save_state(options.state, {.model = "mine"});
  for (const auto& path : {options.weights, options.state}) {
    const WeightsInfo info = read_weights_info(path);
    EXPECT_TRUE(info.model == "mine" && info.size == Size2(2, 4) && info.resize == Resize::whole);
    EXPECT_EQ(info.class_names, Stretched().class_names());
  }
}

}  // namespace
}  // namespace snug::testing
