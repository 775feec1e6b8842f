// dump_gradients MODEL HEIGHT WIDTH none|min|unsplit FOLDER [TILE [frozen]]
// Takes one step of a model from the folder's "weights" and "data", for test_gradients.py to repeat in
// PyTorch. Prints the loss and the number of recomputed ops, and saves the gradients there as "gradients".

#include <fmt/format.h>

#include "snug/snug.h"

namespace {

using namespace snug;

Model small_vit(Size2 size) {
  return models::vit_b_16({.classes = 10, .size = size, .layers = 3, .heads = 3, .features = 48, .mlp_features = 96});
}

Model small_bert(int64_t tokens) {
  return models::bert_base({.classes = 10,
                            .tokens = tokens,
                            .dropout = 0,
                            .attention_dropout = 0,
                            .layers = 3,
                            .heads = 3,
                            .features = 48,
                            .mlp_features = 96});
}

}  // namespace

int main(int count, char** words) {
  const std::vector<std::string> arguments(words + 1, words + count);
  const Size2 size{std::stoi(arguments.at(1)), std::stoi(arguments.at(2))};
  std::map<std::string, Model> by_name{{"bert_base", small_bert(size.width)},
                                       {"fusion", models::fusion({.size = size})},
                                       {"fusion3x3", models::fusion3x3({.size = size})},
                                       {"mobilenet_v2", models::mobilenet_v2({.size = size, .dropout = 0})},
                                       {"unet", models::unet({.size = size})}};
  if (arguments.at(0) == "vit_b_16") by_name.emplace("vit_b_16", small_vit(size));  // which takes few sizes
  const std::filesystem::path folder = arguments.at(4);
  const auto data = tensor_file(folder / "data").train;
  by_name.emplace("resnet50", models::resnet50({.size = size}));
  if (const Shape sample = data->input_shape(); sample.size() == 4)
    by_name.emplace("unet3d", models::unet3d({.size = {sample[1], size.height, size.width}}));
  const Device device = open_device("cpu");
  // Small tiles, so that a small image is tiled as a large one would be.
  const PlanOptions options{.batch = data->size(),
                            .budget = arguments.at(3) == "none" ? Budget::unlimited() : Budget::minimum(),
                            .min_micro_batch = arguments.at(3) == "unsplit" ? data->size() : 0,
                            .recompute = arguments.at(3) != "none",
                            .tile_bytes = 4_MiB,
                            .freeze_norm = arguments.size() > 6,
                            .tile = arguments.size() > 5 ? std::stoi(arguments[5]) : 0};
  Trainer trainer(make_plan(by_name.at(arguments.at(0)), Sgd{.lr = 0}, device, options), device,
                  {.weights = folder / "weights"});

  for (const Batch& batch : Loader(data, trainer))
    fmt::print("{} {}\n", trainer.step(batch).loss(), trainer.plan().summary().recomputed_ops);
  for (const std::string& name : trainer.weight_names()) {
    const bool statistic = name.find(".running_") != std::string::npos || name.ends_with("_tracked");
    if (!statistic) trainer.set_weight(name, trainer.gradient(name).values);
  }
  trainer.save_weights(folder / "gradients");
}
