// Loads an image folder as training would, and prints a line of JSON for each epoch. loader.py runs it.
// load_images FOLDER none|crop EPOCHS

#include <nlohmann/json.hpp>

#include <ctime>
#include <iostream>

#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/snug.h"

int main(int argc, char** argv) try {
  using namespace snug;
  if (argc != 4) throw InputError("usage: load_images FOLDER none|crop EPOCHS");
  const Data data = image_folder(argv[1], {.augment = argv[2] == std::string("crop") ? Augment::crop : Augment::none});
  const Model model = classifier({3, 224, 224}, [](const Scope&, Value x) { return flatten(global_avg_pool2d(x)); });
  const Device cpu = open_device("cpu");
  const Trainer trainer(make_evaluation_plan(model, cpu, {.batch = 16}), cpu);
  const Bytes working_bytes = data.train->working_bytes(cpu::thread_count());
  for (int64_t epoch = 0, done = 0; epoch < std::stoll(argv[3]); ++epoch) {
    const std::clock_t start = std::clock();
    for ([[maybe_unused]] const Batch& batch : Loader(data, trainer, {.first_batch = done})) ++done;
    const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    std::cout << nlohmann::json{{"images_per_cpu_s", static_cast<double>(data.train->size()) / seconds},
                                {"peak_bytes", cpu::peak_resident_bytes()},
                                {"working_bytes", working_bytes}}
              << std::endl;
  }
} catch (const snug::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
