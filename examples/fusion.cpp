// Feature fusion, written in the obvious way. At batch 10 the concatenated tensor would take 4,800 MiB; the planner
// never makes it, and the step fits in 2 GiB.
//
//   fusion h100                                  only plans
//   fusion cuda FOLDER [RESNET50_WEIGHTS [SIZE]] trains on a folder of images/ and masks/

#include <snug/snug.h>

#include <cstdlib>
#include <iostream>

using namespace snug;

Model feature_fusion(int64_t classes, int64_t size) {
  return classifier({3, size, size}, [=](const Scope& s, Value image) {
    std::vector<Value> resized;
    for (const Value stage : models::resnet_stages(s / "backbone", image, models::ResNet::resnet50))
      resized.push_back(resize(stage, {.size = size}));
    const Value fused = relu(batch_norm(s / "norm", conv2d(s / "fuse", concat(resized), {.channels = 256})));
    return conv2d(s / "head", fused, {.channels = classes, .bias = true});
  });
}

int main(int argc, char** argv) try {
  const Device device = open_device(argc > 1 ? argv[1] : "h100", {.exclusive = true});
  const Data data = argc > 2 ? mask_folder(argv[2]) : Data();
  const Model model = feature_fusion(data.train ? data.train->classes() : 21, argc > 4 ? std::atoi(argv[4]) : 256);
  const Plan plan = make_plan(model, AdamW{.lr = 2e-4}, device, {.batch = 10, .budget = 2_GiB});
  std::cout << report(plan);
  if (!data.train) return 0;

  Trainer trainer(plan, device, {.weights = argc > 3 ? argv[3] : "", .prefixes = {{"backbone", ""}}});
  run_training(trainer, data, {.epochs = 3, .weights = "fusion.safetensors", .on_score = [](const EpochScore& score) {
                                 std::cout << "epoch " << score.epoch << ": mean IoU " << score.metrics.mean_iou
                                           << '\n';
                               }});
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
