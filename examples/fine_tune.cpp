// Fine-tuning inside an application: a thread count, progress, cancelling, and prediction from memory.
//
//   fine_tune RESNET18_WEIGHTS FOLDER PHOTO [BUDGET [SECONDS]]

#include <snug/snug.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <future>
#include <iostream>

using namespace snug;

int main(int argc, char** argv) try {
  if (argc < 4) throw InputError("usage: fine_tune RESNET18_WEIGHTS FOLDER PHOTO [BUDGET [SECONDS]]");
  set_thread_count(4);
  const Device device = open_device("auto");  // not exclusive, so the application may use the GPU too
  const Data data = image_folder(argv[2], {.least_crop = 0.5, .val_split = 0.2});
  const WeightsInfo info{.model = "resnet18", .size = 224, .class_names = data.train->class_names()};

  std::atomic<bool> stop = false;
  const RunOptions run{.epochs = 3,
                       .weights = "tuned.safetensors",
                       .info = info,
                       .state = "tuned.state",
                       .on_step =
                           [](const RunProgress& at) {
                             std::cout << at.step << '/' << at.total_steps << ": loss " << at.latest.loss() << '\n';
                           },
                       .cancelled = [&] { return stop.load(); }};
  constexpr int kBatch = 16;
  const AdamW adamw{.schedule = Schedule::cosine(total_steps(run, *data.train, kBatch))};
  const Plan plan = make_plan(models::resnet18({.classes = data.train->classes()}), adamw, device,
                              {.batch = kBatch,
                               .budget = argc > 4 ? parse_budget(argv[4]) : 1_GiB,
                               .data_bytes = data.train->working_bytes(4)});
  Trainer trainer(plan, device, {.weights = argv[1]});

  // This thread stays free, as a user interface's must, and stands in for a Cancel button.
  auto training = std::async(std::launch::async, [&] { return run_training(trainer, data, run); });
  stop = training.wait_for(std::chrono::seconds(argc > 5 ? std::atoi(argv[5]) : 3600)) == std::future_status::timeout;
  const RunResult result = training.get();
  if (result.cancelled) std::cout << "cancelled; the next run goes on from here\n";
  trainer.load_weights(result.weights);

  std::ifstream file(argv[3], std::ios::binary);
  const std::string encoded(std::istreambuf_iterator<char>(file), {});
  const Array image = prepare_image(std::as_bytes(std::span(encoded)), info.size);
  const std::vector<float> logits =
      trainer.predict({{"inputs", TensorView(image.values, {1, 3, 224, 224})}})["logits"].values;
  std::cout << argv[3] << ": " << info.class_names[std::ranges::max_element(logits) - logits.begin()] << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
