// These measure or fill the whole card, so nothing else may use it meanwhile.

#include <cuda_runtime_api.h>
#include <malloc.h>

#include <cmath>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

class WholeCard : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!has_gpu()) GTEST_SKIP() << "no GPU";
  }
  void TearDown() override {
    for (void* block : taken_) cudaFree(block);
    std::filesystem::remove(file());
  }

  static std::filesystem::path file() { return temporary("card"); }
  static Bytes heap_bytes() { return static_cast<Bytes>(mallinfo2().uordblks + mallinfo2().hblkhd); }

  Plan small_plan() const {
    return make_plan(models::resnet18({.classes = 10, .size = 32}), Sgd{.lr = 1e-3, .momentum = 0.9}, device(),
                     {.batch = 8, .budget = 1_GiB});
  }
  const Device& device() const {
    if (!device_) device_ = open_device("cuda", {.exclusive = true});
    return *device_;
  }

  // As another program would.
  void take_all_but(Bytes spared) {
    for (Bytes size = 16_GiB; size >= 1_MiB; size /= 2) {
      for (void* block = nullptr; device().free_bytes() >= spared + size && cudaMalloc(&block, size) == cudaSuccess;)
        taken_.push_back(block);
    }
    cudaGetLastError();
  }

  void do_everything(Trainer& trainer, const OwnedBatch& batch) const {
    EXPECT_TRUE(std::isfinite(trainer.step(batch).loss()));
    EXPECT_TRUE(std::isfinite(trainer.evaluate(batch).loss));
    trainer.save_state(file());
    trainer.load_state(file());
  }

 private:
  mutable std::optional<Device> device_;
  std::vector<void*> taken_;
};

TEST_F(WholeCard, MemoryIsFlatOverTenThousandSteps) {
  Trainer trainer(small_plan(), device());
  const auto batch = OwnedBatch::random(trainer.fields(), 8, 0);
  do_everything(trainer, batch);
  const Bytes on_device = trainer.memory().measured_bytes;
  const Bytes on_host = heap_bytes();
  for (int step = 0; step < 10'000; ++step) trainer.step(batch);
  do_everything(trainer, batch);
  EXPECT_EQ(trainer.memory().measured_bytes, on_device);
  EXPECT_LE(heap_bytes(), on_host + 128_KiB);
}

TEST_F(WholeCard, AHundredTrainersLeakNothing) {
  const Plan plan = small_plan();
  const auto use_one = [&] {
    Trainer trainer(plan, device());
    trainer.step(OwnedBatch::random(trainer.fields(), 8, 0));
  };
  for (int i = 0; i < 3; ++i) use_one();  // the libraries load their code and fill their caches
  const Bytes free = device().free_bytes();
  const Bytes on_host = heap_bytes();
  for (int i = 0; i < 100; ++i) use_one();
  EXPECT_GE(device().free_bytes(), free);
  EXPECT_LE(heap_bytes(), on_host + 1_MiB);
}

TEST_F(WholeCard, TrainingGoesOnWhenAllFreeMemoryIsTaken) {
  Trainer trainer(small_plan(), device());
  const auto batch = OwnedBatch::random(trainer.fields(), 8, 0);
  trainer.step(batch).loss();
  take_all_but(0);
  ASSERT_LT(device().free_bytes(), 8_MiB);
  for (int round = 0; round < 3; ++round) do_everything(trainer, batch);
}

TEST_F(WholeCard, AFullCardIsRefusedAtTheStart) {
  const Plan plan = small_plan();
  take_all_but(100_MiB);
  const std::string refusal = error_of<BudgetError>([&] { Trainer(plan, device()); });
  EXPECT_TRUE(contains(refusal, "the plan needs " + format_bytes(plan.summary().peak_bytes)));
  EXPECT_TRUE(contains(refusal, "are free"));
}

// Each sample is the same at every place, so the results do not depend on how many places there are.
TEST_F(WholeCard, TensorsOfMoreThanTwoBillionElementsGiveTheRightResults) {
  if (device().free_bytes() < 60_GiB) GTEST_SKIP() << "the card is too small";
  constexpr int64_t kChannels = 512;
  const auto tokens = [](const Scope& s, int64_t side) {
    const Value x = s.input("x", {1, kChannels}) * s.parameter("spread", {side * side, 1}, Init::constant(1));
    return linear(s / "fc", gelu(layer_norm(s / "norm", x)), {.features = 8});
  };
  const auto images = [](const Scope& s, int64_t side) {
    const Value x = s.input("x", {kChannels, 1, 1}) * s.parameter("spread", {side, side}, Init::constant(1));
    return max_pool2d(relu(batch_norm(s / "norm", x)), {});
  };
  for (const auto& network : std::vector<std::function<Value(const Scope&, int64_t)>>{tokens, images}) {
    const auto results = [&](int64_t side) {
      const Model model = loss_model([&](const Scope& s) { return mean(pow(network(s, side), 2)); });
      Trainer trainer(make_plan(model, Sgd{.lr = 0}, device(),
                                {.batch = 3, .precision = Precision::fp32, .tile_bytes = 0, .freeze = {"spread"}}),
                      device());
      const float loss = trainer.step(OwnedBatch::random(trainer.fields(), 3, 0)).loss();
      return Tensors{{"loss", {loss}},
                     {"weight", trainer.gradient("norm.weight").values},
                     {"bias", trainer.gradient("norm.bias").values}};
    };
    expect_close(results(1250), results(2), 1e-3);
  }
}

}  // namespace
}  // namespace snug::testing
