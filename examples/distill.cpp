// A small student learns from a frozen ResNet-18, at the smallest budget that fits.
//
//   distill cuda pictures.safetensors teacher.safetensors student.safetensors 1000 [START]

#include <snug/snug.h>

#include <iostream>

using namespace snug;

int main(int argc, char** argv) try {
  if (argc < 6)
    throw InputError(
        "give a device, a tensor file, the teacher's weights, a file to write, the steps, and any file to start from");
  const Data data = tensor_file(argv[2]);
  const Shape shape = data.train->input_shape();
  const int64_t classes = data.train->classes();
  const Model teacher = models::resnet18({.classes = classes, .size = {shape.at(1), shape.at(2)}});

  const Model model([&](const Scope& s) {
    Value x = s.input("inputs", shape);
    for (int i = 0; i < 3; ++i)
      x = relu(conv2d(s / "student" / i, x, {.channels = 16 << i, .kernel = 3, .stride = 2, .padding = 1}));
    const Value logits = linear(s / "student" / 3, flatten(global_avg_pool2d(x)), {.features = classes});

    constexpr float kTemperature = 4;
    const Value taught = log_softmax(teacher((s / "teacher").evaluating()).outputs[0].value / kTemperature);
    const Value divergence = mean(sum(exp(taught) * (taught - log_softmax(logits / kTemperature)), {1}));
    return ModelResult{.outputs = {{"logits", logits}},
                       .losses = {{"labels", cross_entropy(logits, s.input("labels", {}, DType::i64))},
                                  {"teacher", kTemperature * kTemperature * divergence}}};
  });

  const Device device = open_device(argv[1]);
  const Sgd sgd{.lr = 0.01, .momentum = 0.9, .weight_decay = 1e-3, .groups = {{"*.bias", {}, 0}}};
  Trainer trainer(make_plan(model, sgd, device, {.batch = 32, .budget = Budget::minimum(), .freeze = {"teacher"}}),
                  device);
  trainer.load_weights(argv[3], {{"teacher", ""}});
  if (argc > 6) trainer.load_weights(argv[6], {{"student", "student"}});

  for (const Batch& batch : Loader(data, trainer, {.batches = std::stoll(argv[5])})) {
    const Step step = trainer.step(batch);
    std::cout << "labels " << step.losses()["labels"] << " teacher " << step.losses()["teacher"] << " norm "
              << step.gradient_norm() << '\n';
  }
  trainer.save_weights(argv[4]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
