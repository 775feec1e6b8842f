#include "snug/runtime/backprop.h"
#include "snug/runtime/hazards.h"
#include "snug/runtime/random.h"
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

TEST(Hazards, OrderEveryPairThatSharesMemoryOrIsFarApart) {
  constexpr int kCalls = 200;
  std::array<std::byte, 64> memory{};
  const auto cell = [&](int call, int operand) {
    return Tensor{{{1}, DType::u8}, &memory[random_bits(call, operand) % memory.size()]};
  };
  std::vector<Call> calls;
  while (calls.size() < kCalls) {
    const auto i = static_cast<int>(calls.size());
    calls.push_back({.inputs = {cell(i, 0)}, .outputs = {cell(i, 1)}, .workspace = {cell(i, 2).data, 1}});
  }
  const auto writes = [&](int call, const std::byte* at) {
    return at == calls[call].outputs[0].data || at == calls[call].workspace.data();
  };

  for (const int window : {1, 5, 32}) {
    const std::vector<std::vector<int>> waits = find_hazards(calls, window);
    std::vector<std::vector<bool>> after(kCalls, std::vector<bool>(kCalls));
    int unordered = 0;
    for (int i = 0; i < kCalls; ++i) {
      for (const int wait : waits[i]) {
        for (int j = 0; j <= wait; ++j) after[i][j] = after[i][j] || j == wait || after[wait][j];
      }
      for (int j = 0; j < i; ++j) {
        const bool shares = writes(j, calls[i].inputs[0].data) || writes(i, calls[j].inputs[0].data) ||
                            writes(j, calls[i].outputs[0].data) || writes(j, calls[i].workspace.data());
        ASSERT_TRUE(after[i][j] || (!shares && i - j < window)) << j << " and " << i;
        unordered += after[i][j] ? 0 : 1;
      }
    }
    EXPECT_EQ(unordered > 0, window > 1);
  }
}

}  // namespace
}  // namespace snug::testing
