// Trains a denoising diffusion model at the smallest budget that fits, and saves the moving average of its weights.
//
//   diffusion cuda pictures.safetensors denoiser.safetensors 1000 [START]

#include <snug/snug.h>

#include <iostream>
#include <numbers>

using namespace snug;

Value denoiser(const Scope& s, Value noisy, Value time) {
  constexpr int64_t kChannels = 16;
  const auto conv = [&](const char* name, Value x, int64_t channels) {
    return conv2d(s / name, x, {.channels = channels, .kernel = 3, .padding = 1, .bias = true});
  };
  const Value phases = time * s.constant({4}, {1, 4, 16, 64});
  const Value when = linear(s / "time", concat({sin(phases), cos(phases)}), {.features = kChannels});
  Value x = conv("in", noisy, kChannels) + reshape(when, {-1, kChannels, 1, 1});
  x = x + conv("middle", silu(group_norm(s / "norm", x, {.groups = 4})), kChannels);
  return conv("out", silu(x), noisy.shape()[1]);
}

int main(int argc, char** argv) try {
  if (argc < 5)
    throw InputError("give a device, a tensor file, a file to write, the steps, and any file to start from");
  const Data data = tensor_file(argv[2]);
  const Model model([shape = data.train->input_shape()](const Scope& s) {
    const Value time = rand(s, {1});
    const Value noise = randn(s, shape);
    const Value angle = reshape(time, {-1, 1, 1, 1}) * (std::numbers::pi / 2);  // the cosine schedule
    const Value noisy = cos(angle) * s.input("inputs", shape) + sin(angle) * noise;
    return ModelResult{.losses = {{"loss", mse_loss(denoiser(s, noisy, time), noise)}}};
  });

  const Device device = open_device(argv[1]);
  const Plan plan = make_plan(model, Adam{}, device, {.batch = 32, .budget = Budget::minimum(), .ema = 0.9});
  Trainer trainer(plan, device, {.weights = argc > 5 ? argv[5] : ""});
  Loader batches(data, trainer, {.batches = std::stoll(argv[4])});
  train(trainer, batches, [](int64_t /*number*/, const Step& step) { std::cout << "loss " << step.loss() << '\n'; });
  trainer.use_average(true);
  trainer.save_weights(argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
