// Loads the first picture of a folder, and its mask, at one size as training would, and prints the processor's seconds.
// load_picture FOLDER SIDE

#include <ctime>
#include <iostream>
#include <utility>

#include "snug/snug.h"

int main(int argc, char** argv) try {
  using namespace snug;
  if (argc != 3) throw InputError("usage: load_picture FOLDER SIDE");
  const int64_t side = std::stoll(argv[2]);
  const Model corner([side](const Scope& s) {
    const auto first_row = [](Value x) { return mean(cast(slice(x, -2, 0, 1), DType::f32)); };
    const Value pixels = first_row(s.input("inputs", {3, side, side}, DType::u8));
    return ModelResult{.losses = {{"loss", pixels + first_row(s.input("labels", {side, side}, DType::i64))}}};
  });
  const Device cpu = open_device("cpu");
  Trainer trainer(make_evaluation_plan(corner, cpu, {.batch = 1, .budget = Budget::unlimited()}), cpu);
  Loader loader(mask_folder(argv[1], {.augment = Augment::none}).train, trainer, {.batches = 1});
  std::clock_t start = std::clock();
  const auto lap = [&] {
    const std::clock_t before = std::exchange(start, std::clock());
    return static_cast<double>(start - before) / CLOCKS_PER_SEC;
  };
  for (const Batch& batch : loader) {
    std::cout << "decoding " << lap() << " s\n";
    trainer.evaluate(batch);
    std::cout << "checking and uploading " << lap() << " s\n";
  }
} catch (const snug::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
