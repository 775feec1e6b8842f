// An activation that snug does not have: defines it, checks it, and trains a small network with it at the least budget.

#include <cmath>
#include <iostream>

#include "squareplus.h"

using namespace snug;

namespace {

CustomOp make_squareplus() {
  CustomOp op{.name = "squareplus", .samples = SampleUse::independent, .in_place = {0}};
  op.cpu = [](const KernelCall& call) {
    const float* x = call.inputs[0].as<float>();
    float* y = call.output.as<float>();
    for (int64_t i = 0, count = call.output.elements(); i < count; ++i) y[i] = (x[i] + std::sqrt(x[i] * x[i] + 4)) / 2;
  };
#ifdef HAS_CUDA_KERNEL
  op.cuda = squareplus_cuda;
#endif
  // Written from the output, so that the input need not be kept and the op can take its place.
  op.gradient = [](const std::vector<Value>& /*inputs*/, Value y, Value gradient) {
    return std::vector{gradient * (1 - 1 / (y * y + 1))};
  };
  return op;
}

// Fits a sine wave.
void train_with(const CustomOp& activation, const Device& device) {
  constexpr int64_t kBatch = 256;
  const Model model([&](const Scope& s) {
    Value x = s.input("x", {1});
    for (int layer = 0; layer < 2; ++layer) x = activation({linear(s / "hidden" / layer, x, {.features = 32})});
    return ModelResult{.losses = {{"loss", mse_loss(linear(s / "out", x, {.features = 1}), s.input("y", {1}))}}};
  });
  const Plan plan = make_plan(model, AdamW{.lr = 0.02, .schedule = Schedule::cosine(300)}, device,
                              {.batch = kBatch, .budget = Budget::minimum(), .min_micro_batch = kBatch / 4});
  std::cout << report(plan);

  std::vector<float> x;
  std::vector<float> y;
  for (int64_t i = 0; i < kBatch; ++i) {
    x.push_back(6 * static_cast<float>(i) / kBatch - 3);
    y.push_back(std::sin(x.back()));
  }
  Trainer trainer(plan, device);
  for (int step = 0; step <= 300; ++step) {
    const Step result = trainer.step({{"x", {x, {kBatch, 1}}}, {"y", {y, {kBatch, 1}}}});
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << result.loss() << '\n';
  }
}

}  // namespace

int main() {
  try {
    const Device device = open_device("auto");
    const CustomOp squareplus = make_squareplus();
    check_op(squareplus, {{.shape = {5, 4, 3}, .low = -4, .high = 4}}, device);
    std::cout << "squareplus passes its checks on " << device.name() << '\n';
    train_with(squareplus, device);
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
