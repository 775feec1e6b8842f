// Writes what a loader gives for a folder, as raw floats, for test_images.py to compare with torchvision.
// dump_images FOLDER HEIGHT WIDTH AUGMENT crop|whole EPOCHS

#include <iostream>

#include "snug/snug.h"

int main(int /*argc*/, char** argv) try {
  using namespace snug;
  const std::map<std::string, Augment> augments{
      {"none", Augment::none}, {"flip", Augment::flip}, {"zoom", Augment::zoom}, {"crop", Augment::crop}};
  const Data data = open_folder(argv[1], {.augment = augments.at(argv[4]),
                                          .resize = argv[5] == std::string("whole") ? Resize::whole : Resize::crop});
  const Model model = classifier({3, std::stoll(argv[2]), std::stoll(argv[3])},
                                 [](const Scope&, Value x) { return flatten(global_avg_pool2d(x)); });
  const Device cpu = open_device("cpu");
  const Trainer trainer(make_evaluation_plan(model, cpu, {.batch = data.train->size()}), cpu);
  for (const Batch& batch : Loader(data, trainer, {.shuffle = false, .batches = std::stoll(argv[6])})) {
    const TensorView& inputs = batch.at("inputs");
    std::cout.write(static_cast<const char*>(inputs.data()), element_count(inputs.shape()) * size_of(DType::f32));
  }
} catch (const snug::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
