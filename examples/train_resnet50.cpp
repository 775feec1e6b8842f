// ResNet-50, written from ops, learns Fashion-MNIST inside a budget. The model says nothing about memory.
//
//   train_resnet50 [BUDGET [STEPS]]

#include <snug/snug.h>

#include <array>
#include <cstdlib>
#include <iostream>

using namespace snug;

Value shortcut(Scope s, Value x, int channels, int stride) {
  if (stride == 1 && x.shape()[1] == channels) return x;
  return batch_norm(s / 1, conv2d(s / 0, x, {.channels = channels, .kernel = 1, .stride = stride}));
}

Value bottleneck(Scope s, Value x, int width, int stride) {
  Value y = conv2d(s / "conv1", x, {.channels = width, .kernel = 1});
  y = relu(batch_norm(s / "bn1", y));
  y = conv2d(s / "conv2", y, {.channels = width, .kernel = 3, .stride = stride, .padding = 1});
  y = relu(batch_norm(s / "bn2", y));
  y = batch_norm(s / "bn3", conv2d(s / "conv3", y, {.channels = 4 * width, .kernel = 1}));
  return relu(y + shortcut(s / "downsample", x, 4 * width, stride));
}

Value resnet50(Scope s, Value x) {
  x = conv2d(s / "conv1", x, {.channels = 64, .kernel = 7, .stride = 2, .padding = 3});
  x = max_pool2d(relu(batch_norm(s / "bn1", x)), {.kernel = 3, .stride = 2, .padding = 1});
  const std::array blocks{3, 4, 6, 3};
  for (int stage = 0; stage < 4; ++stage) {
    const Scope layer = s / ("layer" + std::to_string(stage + 1));
    for (int i = 0; i < blocks[stage]; ++i) x = bottleneck(layer / i, x, 64 << stage, stage > 0 && i == 0 ? 2 : 1);
  }
  return linear(s / "fc", flatten(global_avg_pool2d(x)), {.features = 10});
}

int main(int argc, char** argv) try {
  const Device device = open_device("auto", {.exclusive = true});
  const int size = device.is_gpu() ? 224 : 32;  // a CPU would take hours over full-size images
  const Budget budget = argc > 1 ? parse_budget(argv[1]) : device.is_gpu() ? 4_GiB : 380_MiB;
  const int steps = argc > 2 ? std::atoi(argv[2]) : 200;

  const Sgd sgd{.lr = 0.005, .momentum = 0.9, .schedule = Schedule::cosine(steps, steps / 5)};
  const Plan plan = make_plan(classifier({3, size, size}, resnet50), sgd, device,
                              {.batch = device.is_gpu() ? 256 : 32, .budget = budget});
  std::cout << report(plan);

  const Data data = fashion_mnist();
  Trainer trainer(plan, device);
  int number = 0;
  for (const Batch& batch : Loader(data.train, trainer, {.batches = steps})) {
    const Step step = trainer.step(batch);
    if (number++ % 20 == 0) std::cout << "step " << number << ": loss " << step.loss() << std::endl;
  }
  std::cout << "accuracy " << evaluate(trainer, data.held_out).accuracy << '\n';
  trainer.save_weights("resnet50.safetensors");
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
