#include "snug/train/loop/startup.h"

#include <algorithm>
#include <utility>

#include "snug/planner/agreement.h"
#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/exec/executor.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr const char* kStarting = "starting";

void check_free(const Plan& plan, const Device& device, Bytes already_held) {
  const PlanSummary summary = plan.summary();
  const Bytes available = device.free_bytes() + already_held;
  if (summary.peak_bytes <= available) return;
  const std::string others = DeviceImpl::of(device).other_users();
  throw BudgetError(
      fmt::format("the plan needs {}, but only {} MiB of the {} on {} are free; the smallest budget is {}{}",
                  format_bytes(summary.peak_bytes), available / 1_MiB, format_bytes(device.total_bytes()),
                  device.name(), format_bytes(summary.minimum_budget_bytes), others.empty() ? "" : "; " + others),
      available, summary.minimum_budget_bytes);
}

// Pinned memory cannot be swapped out, so taking too much would have the system kill some process.
void check_host_free(const Plan& plan, const Device& device) {
  const PlanSummary summary = plan.summary();
  const Bytes available = cpu::host_memory().free_bytes / DeviceImpl::of(device).ranks_on_machine;
  if (summary.offloaded_bytes <= available) return;
  throw BudgetError(fmt::format("the plan pins {} of host memory, but only {} MiB are free; lower the offload limit, "
                                "which is {}, or leave it to snug",
                                format_bytes(summary.offloaded_bytes), available / 1_MiB,
                                format_bytes(PlanImpl::of(plan).request.host_limit())),
                    summary.budget_bytes, summary.minimum_budget_bytes);
}

// Pinning takes about a second for each GiB, so the memory serves rehearsals and training alike.
class Pinner {
 public:
  void pin_for(Startup& startup) {
    const Bytes wanted = PlanImpl::of(startup.plan).step.host_bytes;
    if (std::exchange(pinned_, wanted) == wanted) return;
    startup.host.reset();
    if (startup.device.is_gpu()) check_host_free(startup.plan, startup.device);
    const Bytes before = startup.backend->used_bytes();
    if (wanted > 0) startup.host = startup.backend->allocate_pinned(wanted);
    page_tables_ = std::clamp<Bytes>(startup.backend->used_bytes() - before, 0, page_table_bytes(wanted));
  }
  /// The plan counts these apart from the overhead.
  Bytes page_tables() const { return page_tables_; }

 private:
  Bytes pinned_ = 0;
  Bytes page_tables_ = 0;
};

// Returns what the backend then holds. Collectives come last, as tuning gives back the stack that NCCL's kernels need.
Bytes rehearse(const Startup& startup, Peers& peers) {
  Backend& backend = *startup.backend;
  const PlanImpl& impl = PlanImpl::of(startup.plan);
  const auto rehearse_variants = [&] {
    for (size_t variant = 0; variant < impl.variant_count(); ++variant)
      Executor::rehearse(backend, impl.step_of(variant), startup.host.get());
  };
  peers.together(kStarting, [&] {
    const int64_t trials = backend.trials();
    rehearse_variants();
    // Tuning took back the stack of the kernels that were chosen before it. They would grow it again at the first step.
    if (backend.trials() > trials) rehearse_variants();
  });
  for (size_t variant = 0; variant < impl.variant_count(); ++variant)
    Executor::rehearse_collectives(backend, impl.step_of(variant));
  peers.exchange(kStarting);  // ranks that share a card measure it at rest
  return backend.used_bytes();
}

// The same nodes run in any plan with the same split and sharding.
bool has_same_nodes(const Plan& one, const Plan& other) {
  return PlanImpl::of(one).step.piece_samples == PlanImpl::of(other).step.piece_samples &&
         one.summary().sharded == other.summary().sharded;
}

Plan with_overhead(const Plan& plan, Bytes overhead) {
  DeviceProfile device = PlanImpl::of(plan).request.device;
  device.overhead_bytes = overhead;
  device.overhead_known = true;
  return replan(plan, device);
}

// A plan that counts on a faster link than the host has would wait for its copies.
Plan for_real_link(const Plan& plan, const Device& device) {
  Peers& peers = peers_of(device);
  DeviceProfile profile = PlanImpl::of(plan).request.device;
  double rate = 0;
  peers.together(kStarting, [&] { rate = DeviceImpl::of(device).learn_link_rate(); });
  rate = std::ranges::min(peers.gather(kStarting, rate));
  Plan result = plan;
  if (std::exchange(profile.link_bytes_per_second, rate) != rate)
    peers.together(kStarting, [&] { result = replan(plan, profile); });
  return result;
}

}  // namespace

Startup start_up(const Plan& plan, const Device& device) {
  const DeviceProfile& planned = PlanImpl::of(plan).request.device;
  Peers& peers = peers_of(device);
  Startup startup{nullptr, plan, device};
  peers.together(kStarting, [&] {
    if (planned.gpu != device.is_gpu())
      reject("the plan is for {}, and cannot run on {}", planned.gpu ? "a GPU" : "the CPU", device.name());
    if (PlanImpl::of(plan).request.precision() == DType::bf16 && !DeviceImpl::of(device).profile().runs_bf16())
      reject("the plan is in BF16, which {} lacks", device.description());
    if (plan.summary().ranks != device.ranks())
      reject("the plan's ranks are {}, but the device's are {}; join_ranks opens one for several", plan.summary().ranks,
             device.ranks());
    if (!device.is_profile()) check_free(plan, device, 0);
  });
  agree_on_plan(peers, PlanImpl::of(plan));
  peers.together(kStarting, [&] { startup.backend = DeviceImpl::of(device).start(); });
  Pinner pinner;
  if (!planned.gpu) {
    // Each thread has an allowance, and there may be more of them than when the plan was made.
    const Bytes overhead = DeviceImpl::of(device).profile().overhead_bytes;
    if (peers.size() == 1 && overhead > planned.overhead_bytes) startup.plan = with_overhead(plan, overhead);
    pinner.pin_for(startup);
    return startup;
  }

  startup.plan = for_real_link(plan, device);
  // Another plan may run other kernels, which are then measured too. The overhead only rises after that, so this ends.
  Bytes held = 0;
  for (bool measured = false; !measured;) {
    const Plan rehearsed = startup.plan;
    const DeviceProfile& assumed = PlanImpl::of(rehearsed).request.device;
    peers.together(kStarting, [&] { pinner.pin_for(startup); });
    held = rehearse(startup, peers);
    const Bytes overhead =
        std::ranges::max(peers.gather(kStarting, DeviceImpl::of(device).learn_overhead(held - pinner.page_tables())));
    if (overhead > assumed.overhead_bytes || !assumed.overhead_known)
      peers.together(kStarting, [&] { startup.plan = with_overhead(rehearsed, overhead); });
    agree_on_plan(peers, PlanImpl::of(startup.plan));
    measured = has_same_nodes(startup.plan, rehearsed);
  }
  peers.together(kStarting, [&] {
    check_free(startup.plan, device, held);
    pinner.pin_for(startup);
  });
  return startup;
}

}  // namespace snug
