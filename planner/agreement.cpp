#include "snug/planner/agreement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"

namespace snug {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceProfile, gpu, description, total_bytes, free_bytes, overhead_bytes,
                                   overhead_bytes_per_launch, overhead_known, startup_bytes, workspace_limit,
                                   bytes_per_second, fp16_flops_per_second, fp32_flops_per_second, seconds_per_launch,
                                   link_bytes_per_second, ranks_overhead_bytes, ranks_bytes_per_second, architecture)

namespace {

constexpr const char* kPlanning = "planning";

// What a plan's launches do not show, and the options that are most often got wrong.
std::string describe(const Request& request) {
  const PlanOptions& options = request.options;
  const Budget& budget = options.budget;
  const std::array budgets{std::string("what is free"), format_bytes(budget.bytes),
                           fmt::format("{}%", 100 * budget.share), std::string("the minimum"), std::string("no limit")};
  std::string text =
      fmt::format("batch {}\na budget of {}\nprecision {}\nloss scale {}\n", options.batch,
                  budgets.at(static_cast<size_t>(budget.kind)), to_string(request.precision()), options.loss_scale);
  if (request.optimizer) text += snug::describe(*request.optimizer) + fmt::format("moving average {}\n", options.ema);
  return text;
}

uint64_t fingerprint(const Program& program) {
  uint64_t key = 0;
  for (const Launch& launch : program.launches) {
    key = random_key(key, fmt::format("{} {} {}", program.graph->nodes()[launch.node].label(),
                                      fmt::join(launch.inputs, ","), fmt::join(launch.outputs, ",")));
  }
  return key;
}

}  // namespace

Request make_request(const Model& model, const std::optional<Optimizer>& optimizer, const Device& device,
                     PlanOptions options) {
  constexpr int kMostRanks = 1 << 16;
  if (options.ranks < 0 || options.ranks > kMostRanks)
    reject("the ranks must be 1 to {}, not {}", kMostRanks, options.ranks);
  if (!(options.link_bytes_per_second >= 0) || !std::isfinite(options.link_bytes_per_second))
    reject("the link's rate must be a positive number, not {}", options.link_bytes_per_second);
  if (options.lora.rank > 0) options.freeze_norm = true;  // no file of adapters could hold other statistics
  if (options.ranks == 0) options.ranks = device.ranks();
  DeviceProfile profile = DeviceImpl::of(device).profile();
  if (options.ranks > 1) {
    profile.overhead_bytes += profile.ranks_overhead_bytes;
    profile.overhead_known = !profile.gpu;
  }
  if (profile.gpu && !device.is_profile() && !options.offload_limit) {
    constexpr Bytes kUnpinned = 1_GiB;  // for the loader, the libraries and planning
    const Bytes share = less_reserve(cpu::host_memory().free_bytes) / DeviceImpl::of(device).ranks_on_machine;
    options.offload_limit = std::max<Bytes>(0, share - kUnpinned);
  }
  return {model, optimizer, options, profile};
}

void agree_on_request(Peers& peers, Request& request) {
  if (peers.size() == 1) return;
  peers.agree(kPlanning, describe(request));
  request.options.data_bytes = std::ranges::max(peers.gather(kPlanning, request.options.data_bytes));
  request.options.offload_limit = std::ranges::min(peers.gather(kPlanning, request.host_limit()));
  const std::vector<std::string> devices = peers.exchange(kPlanning, nlohmann::json(request.device).dump());
  DeviceProfile& agreed = nlohmann::json::parse(devices[0]).get_to(request.device);
  for (const std::string& text : devices) {
    const auto device = nlohmann::json::parse(text).get<DeviceProfile>();
    agreed.total_bytes = std::min(agreed.total_bytes, device.total_bytes);
    agreed.free_bytes = std::min(agreed.free_bytes, device.free_bytes);
    agreed.overhead_bytes = std::max(agreed.overhead_bytes, device.overhead_bytes);
    agreed.architecture = std::min(agreed.architecture, device.architecture);
    agreed.startup_bytes = std::max(agreed.startup_bytes, device.startup_bytes);
  }
}

void agree_on_plan(Peers& peers, const PlanImpl& plan) {
  if (peers.size() == 1) return;
  std::string text = describe(plan.request);
  for (size_t variant = 0; variant < plan.variant_count(); ++variant) {
    const StepPlan& step = plan.step_of(variant);
    for (const Slot& slot : step.slots) text += fmt::format("'{}' {}\n", slot.name, to_string(slot.type.shape));
    text += fmt::format("micro-batches of {}\n{} state\nan arena of {} bytes\n", step.piece_samples,
                        plan.summary.sharded ? "sharded" : "whole", step.arena_bytes);
    for (const Program& program : step.programs)
      text += fmt::format("a program of {} launches ({:016x})\n", program.launches.size(), fingerprint(program));
  }
  peers.agree("starting", text);
}

}  // namespace snug
