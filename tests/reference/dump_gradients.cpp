// dump_gradients MODEL HEIGHT WIDTH none|min FOLDER
// Takes one step of a segmentation model from the folder's "weights" and "data", for test_segmentation.py to repeat in
// PyTorch. Prints the loss, and saves the gradients there as "gradients".

#include <fmt/core.h>

#include "snug/snug.h"

int main(int count, char** words) {
  using namespace snug;
  const std::vector<std::string> arguments(words + 1, words + count);
  const std::map<std::string, Model (*)(const models::SegmentationOptions&)> by_name{
      {"fusion", models::fusion}, {"fusion3x3", models::fusion3x3}, {"unet", models::unet}};
  const Model model = by_name.at(arguments.at(0))({.size = {std::stoi(arguments.at(1)), std::stoi(arguments.at(2))}});
  const std::filesystem::path folder = arguments.at(4);
  const Data data = tensor_file(folder / "data");
  const Device device = open_device("cpu");
  // Small tiles, so that a small image is tiled as a large one would be.
  const PlanOptions options{.batch = data.train->size(),
                            .budget = arguments.at(3) == "min" ? Budget::minimum() : Budget::unlimited(),
                            .tile_bytes = 4_MiB};
  Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, options), device, {.weights = folder / "weights"});

  for (const Batch& batch : Loader(data.train, trainer)) fmt::print("{}\n", trainer.step(batch).loss());
  for (const std::string& name : trainer.weight_names()) {
    if (name.ends_with("weight") || name.ends_with("bias")) trainer.set_weight(name, trainer.gradient(name).values);
  }
  trainer.save_weights(folder / "gradients");
}
