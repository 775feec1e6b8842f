// Start-up on a card whose driver behaves as CUDA's guide says: a launch grows the stack to what its kernel needs, and
// only setting the limit shrinks it again.

#include "snug/train/loop/startup.h"

#include <set>

#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/gpu_profiles.h"
#include "snug/runtime/ir/op.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

constexpr Bytes kContext = 200_MiB;
constexpr Bytes kStack = 400_MiB;

// "relu" needs a stack, and each op is tuned when it is first met.
class StackBackend final : public Backend {
 public:
  void rehearse(std::span<const Call> calls, std::span<const std::byte> /*pinned*/) override {
    for (const Call& call : calls) {
      if (tuned_.insert(call.label).second) stack_ = 0;
      if (call.op->name() == "relu") stack_ = kStack;
    }
  }
  int64_t trials() const override { return std::ssize(tuned_); }
  Bytes used_bytes() override { return kContext + stack_; }
  Bytes peak_bytes() override { return used_bytes(); }

  Allocation allocate(Bytes /*bytes*/) override { return {nullptr, nullptr}; }
  Allocation allocate_pinned(Bytes bytes) override { return allocate(bytes); }
  void write(std::byte* /*target*/, std::span<const std::byte> /*host*/) override {}
  void read(const std::byte* /*source*/, std::span<std::byte> /*host*/) override {}
  void fill(std::span<std::byte> /*target*/, uint8_t /*value*/) override {}
  std::unique_ptr<Inbox> make_inbox(std::span<std::byte> /*target*/) override { return {}; }
  std::unique_ptr<Outbox> make_outbox(std::span<const std::byte> /*source*/) override { return {}; }
  void run(const Call& /*call*/) override {}
  std::function<void()> record(std::span<const Call> /*calls*/) override { return {}; }
  std::vector<double> time(std::span<const Call> /*calls*/) override { return {}; }
  void wait() override {}
  Communicator& communicator() override { throw Error("it is alone"); }

 private:
  std::set<std::string> tuned_;
  Bytes stack_ = 0;
};

class StackCard final : public DeviceImpl {
 public:
  StackCard() : DeviceImpl("cuda:0") {}
  DeviceProfile profile() const override { return gpu_profiles().back().device; }
  std::unique_ptr<Backend> start() override { return std::make_unique<StackBackend>(); }
  Bytes learn_overhead(Bytes measured) override { return measured; }
  double learn_link_rate() override { return link_rate; }

  double link_rate = profile().link_bytes_per_second;
};

TEST(Startup, TheOverheadHoldsAStackThatLaterTuningGaveBack) {
  const Device card = DeviceImpl::wrap(std::make_shared<StackCard>());
  const Model model =
      loss_model([](const Scope& s) { return mean(relu(s.input("x", {2}) * s.parameter("w", {2}, {}))); });
  const Plan plan =
      make_evaluation_plan(model, card, {.batch = 2, .budget = 1_GiB, .rewrite = false, .offload = false});
  EXPECT_GE(start_up(plan, card).plan.summary().breakdown.overhead, kContext + kStack);
}

TEST(Startup, ASlowLinkGetsAPlanThatRecomputesInstead) {
  const auto impl = std::make_shared<StackCard>();
  const Device card = DeviceImpl::wrap(impl);
  const Model model = loss_model([](const Scope& s) {
    Value x = s.input("x", {4096});
    for (int i = 0; i < 8; ++i) x = linear(s / i, x, {4096});
    return mean(x);
  });
  const Plan plan = make_plan(model, Sgd{}, card, {.batch = 8192, .budget = 1600_MiB, .min_micro_batch = 8192});
  EXPECT_GT(start_up(plan, card).plan.summary().offloaded_bytes, 0);
  impl->link_rate = 1e8;
  EXPECT_EQ(start_up(plan, card).plan.summary().offloaded_bytes, 0);
}

TEST(Startup, FindsTooLittleHostMemoryBeforeItPinsAny) {
  const Device card = DeviceImpl::wrap(std::make_shared<StackCard>());
  const Bytes total = cpu::host_memory().total_bytes;
  const Model model = loss_model([layers = static_cast<int>(total / 1_GiB + 1)](const Scope& s) {
    Value x = s.input("x", {16384});
    for (int i = 0; i < layers; ++i) x = linear(s / i, x, {16384});  // 1 GiB
    return mean(x);
  });
  PlanOptions options{.batch = 1, .budget = 3_GiB};
  EXPECT_TRUE(contains(error_of<BudgetError>([&] { make_evaluation_plan(model, card, options); }), "of host memory"));
  options.offload_limit = 2 * total;
  const Plan plan = make_evaluation_plan(model, card, options);
  EXPECT_TRUE(contains(error_of<BudgetError>([&] { start_up(plan, card); }), "lower the offload limit"));
}

TEST(Startup, ThreadsThatWereAddedAfterPlanningCountInTheBudget) {
  const Device cpu = open_device("cpu");
  const Model model = loss_model([](const Scope& s) { return mean(s.input("x", {2}) * s.parameter("w", {2}, {})); });
  set_thread_count(1);
  const Plan plan = make_plan(model, Sgd{}, cpu, {.batch = 2, .budget = 32_MiB});
  set_thread_count(16);
  EXPECT_TRUE(contains(error_of<BudgetError>([&] { start_up(plan, cpu); }), "nothing fits"));
  set_thread_count(0);
}

}  // namespace
}  // namespace snug::testing
