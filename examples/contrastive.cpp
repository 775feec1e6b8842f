// Two towers learn to match the rows of the tensors "a" and "b", as in CLIP, at the smallest budget that fits. Each
// sample is compared with the whole batch, so the planner recomputes and never splits.
//
//   contrastive cuda pairs.safetensors towers.safetensors 1000 [START]

#include <snug/snug.h>

#include <algorithm>
#include <iostream>

using namespace snug;

constexpr int64_t kFeatures = 20;  // of a row of either tensor

Value tower(const Scope& s, Value x) {
  x = linear(s / 2, gelu(linear(s / 0, x, {.features = 128})), {.features = 16});
  return x * rsqrt(sum(x * x, {1}, true));
}

int main(int argc, char** argv) try {
  if (argc < 5)
    throw InputError("give a device, a tensor file, a file to write, the steps, and any file to start from");
  const Model model([](const Scope& s) {
    const Value a = tower(s / "a", s.input("a", {kFeatures}));
    const Value b = tower(s / "b", s.input("b", {kFeatures}));
    const Value scale = exp(s.parameter("log_scale", {}, Init::constant(2.66F)));
    return ModelResult{.outputs = {{"a", a}, {"b", b}}, .losses = {{"loss", contrastive_loss(a, b, scale)}}};
  });

  const Device device = open_device(argv[1]);
  const AdamW adamw{.weight_decay = 0.2, .groups = {{"*.bias", {}, 0}, {"log_scale", {}, 0}}};
  Trainer trainer(make_plan(model, adamw, device, {.batch = 64, .budget = Budget::minimum()}), device,
                  {.weights = argc > 5 ? argv[5] : ""});
  for (const Batch& batch : Loader(tensor_file(argv[2]), trainer, {.batches = std::stoll(argv[4])})) {
    trainer.set_learning_rate(1e-3 *
                              static_cast<double>(std::min<int64_t>(trainer.steps() + 1, 5)));  // any rule will do
    std::cout << "loss " << trainer.step(batch).loss() << '\n';
  }
  trainer.save_weights(argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
