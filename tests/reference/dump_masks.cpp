// Writes what a loader gives for a folder of images and masks, for test_masks.py: a line with the classes' pixel
// counts, and then each sample's bytes and int64 labels. dump_masks FOLDER HEIGHT WIDTH AUGMENT crop|whole|pad
// EPOCHS train|held VAL_SPLIT strict|skip

#include <iostream>

#include "snug/snug.h"

int main(int /*argc*/, char** argv) try {
  using namespace snug;
  const std::map<std::string, Augment> augments{
      {"none", Augment::none}, {"flip", Augment::flip}, {"zoom", Augment::zoom}, {"crop", Augment::crop}};
  const std::map<std::string, Resize> resizes{{"crop", Resize::crop}, {"whole", Resize::whole}, {"pad", Resize::pad}};
  ImageOptions options{.augment = augments.at(argv[4]), .resize = resizes.at(argv[5]), .val_split = std::stod(argv[8])};
  if (argv[9] == std::string("skip")) options.on_bad_image = [](const std::string& /*message*/) {};
  const Data data = open_folder(argv[1], options);
  const auto part = argv[7] == std::string("train") ? data.train : data.held_out;
  if (!part) throw InputError("nothing is held out");

  const Model model([&](const Scope& s) {
    const Shape size{std::stoll(argv[2]), std::stoll(argv[3])};
    const Value x = normalize(s.input("inputs", {3, size[0], size[1]}, DType::u8));
    const Value logits = conv2d(s, x, {.channels = part->classes()});
    return ModelResult{.losses = {{"loss", cross_entropy(logits, s.input("labels", size, DType::i64))}}};
  });
  const Device cpu = open_device("cpu");
  const Trainer trainer(make_evaluation_plan(model, cpu, {.batch = 1}), cpu);
  for (const int64_t count : part->class_counts()) std::cout << count << ' ';
  std::cout << '\n';
  for (const Batch& batch : Loader(part, trainer, {.shuffle = false, .batches = part->size() * std::stoll(argv[6])})) {
    for (const auto& [name, tensor] : batch)
      std::cout.write(static_cast<const char*>(tensor.data()), element_count(tensor.shape()) * size_of(tensor.dtype()));
  }
} catch (const snug::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
