#include <algorithm>

#include "snug/runtime/ir/backprop.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

// Copies its input, and writes one float at `stray` elements from the output's start.
class StrayWrite final : public Op {
 public:
  explicit StrayWrite(int64_t stray) : stray_(stray) {}

  std::string_view name() const override { return "stray"; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  void gradient(Backprop& step) const override { step.set(0, step.gradient()); }
  void run_cpu(const Call& call) const override {
    std::copy_n(call.inputs[0].as<float>(), call.inputs[0].elements(), call.outputs[0].as<float>());
    call.outputs[0].as<float>()[stray_] = 1;
  }

 private:
  int64_t stray_;
};

std::string step_with_stray_write(int64_t stray) {
  const Model model = loss_model([=](const Scope& s) {
    return sum(emit(StrayWrite(stray), {linear(s / "fc", s.input("x", {3}), {.features = 5})}, "here"));
  });
  const Device cpu = open_device("cpu");
  Trainer trainer(make_plan(model, {}, cpu, {.batch = 2, .check = true}), cpu);
  return error_of<Error>([&] { trainer.step(OwnedBatch::random(trainer.fields(), 2, 0)); });
}

TEST(CheckingMode, CatchesAWriteOnEitherSideOfABuffer) {
  EXPECT_EQ(step_with_stray_write(9), "no error");
  EXPECT_EQ(step_with_stray_write(10), "here: stray: wrote past its buffer of 40 bytes");
  EXPECT_EQ(step_with_stray_write(-1), "here: stray: wrote before its buffer of 40 bytes");
}

}  // namespace
}  // namespace snug::testing
