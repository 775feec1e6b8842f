#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "snug/planner/report/layer_table.h"
#include "snug/planner/split.h"

namespace snug {
namespace {

std::string describe_pieces(const std::vector<int64_t>& sizes) {
  if (sizes.front() == sizes.back()) return fmt::format("{} x {}", sizes.size(), sizes.front());
  return fmt::format("{} of {} or {}", sizes.size(), sizes.front(), sizes.back());
}

// Plans again with the techniques switched on one by one.
std::string technique_table(const PlanImpl& plan) {
  const PlanOptions& chosen = plan.request.options;
  const PlanSummary& summary = plan.summary;
  Request request = plan.request;
  request.options.precision = Precision::fp32;
  request.options.rewrite = request.options.in_place = false;
  request.options.shard = Shard::never;
  request.options.tile = 0;
  int64_t piece = request.rank_batch();

  std::string text = fmt::format("  {:<34}{:>12}{:>12}\n", "Peak after each technique", "memory", "step");
  const auto row = [&](const std::string& name, Bytes bytes, double ms) {
    text += fmt::format("    {:<32}{:>12}{:>9.1f} ms\n", name, format_bytes(bytes), ms);
  };
  const auto stage = [&](bool used, const std::string& name, const std::string& detail = "") {
    // Pricing a stage calls the model.
    if (!used || *plan.has_trainer) {
      text += fmt::format("    {:<32}{:>12}\n", used ? name + detail : name, used ? "used" : "not used");
      return;
    }
    const Split split(request, piece);
    row(name + detail, split.plain_peak_bytes(), 1e3 * split.plain_seconds());
  };
  if (!*plan.has_trainer) stage(true, "none (FP32)");
  request.options.precision = chosen.precision;
  stage(is_half(request.precision()), request.precision() == DType::bf16 ? "BF16" : "FP16");
  stage(request.options.rewrite = chosen.rewrite, "fused ops");
  stage(request.options.in_place = chosen.in_place, "in-place", fmt::format(" ({} ops)", summary.in_place_ops));
  if (summary.sharded) request.options.shard = Shard::always;
  if (summary.ranks > 1) stage(summary.sharded, "sharding");
  piece = plan.step.piece_samples;
  stage(piece < request.rank_batch(), "micro-batches", fmt::format(" ({})", describe_pieces(summary.micro_batches)));
  if (plan.in_strips && summary.tiles > 1) {
    request.strips = Strips::always;
    request.options.tile = chosen.tile;
    stage(true, "strips", fmt::format(" ({})", summary.tiles));
  }
  if (summary.recomputed_ops == 0) {
    stage(false, "recomputation");
  } else {
    row(fmt::format("recomputation ({} ops)", summary.recomputed_ops), plan.resident_peak_bytes, plan.resident_ms);
  }
  if (summary.offloaded_bytes == 0) {
    stage(false, "offloading");
  } else {
    row(fmt::format("offloading ({})", format_bytes(summary.offloaded_bytes)),
        summary.live_peak_bytes + summary.breakdown.overhead, summary.step_ms);
  }
  row("ordering and packing", summary.peak_bytes, summary.step_ms);
  return text;
}

std::string breakdown_table(const PlanImpl& plan) {
  const Breakdown& parts = plan.summary.breakdown;
  std::string text = "  At the peak\n";
  const auto row = [&](const char* name, Bytes bytes, const std::string& remark = "") {
    text += fmt::format("    {:<32}{:>12}{}\n", name, format_bytes(bytes), remark);
  };
  const auto remark = [&](std::initializer_list<Role> roles) {
    Bytes bytes = 0;
    for (const Slot& slot : plan.step.slots)
      bytes += slot.offset >= kHostBase && std::ranges::count(roles, slot.role) > 0 ? slot.held_bytes() : 0;
    return bytes > 0 ? fmt::format("  {} live on the host", format_bytes(bytes)) : "";
  };
  row("weights", parts.weights, remark({Role::parameter, Role::constant, Role::copy}));
  row("gradients", parts.gradients, remark({Role::gradient}));
  row("optimizer", parts.optimizer, remark({Role::optimizer}));
  row("activations", parts.activations);
  row("inputs", parts.inputs);
  row("workspace", parts.workspace);
  row("padding", parts.padding);
  row("overhead", parts.overhead,
      plan.request.device.overhead_known ? "" : "  a cautious guess until a run measures it");
  return text;
}

std::string largest_tensors(const PlanImpl& plan) {
  std::string text = "  The largest tensors there\n";
  for (const LiveTensor& tensor : plan.largest_tensors())
    text += fmt::format("    {:>10}  {}\n", format_bytes(tensor.bytes), tensor.label);
  return text;
}

std::string slow_ops_note(const PlanImpl& plan) {
  constexpr size_t kMostShown = 8;
  const std::vector<SlowOp>& ops = plan.summary.slow_ops;
  std::string text = ops.empty() ? "" : "\n  Ops with only a slow kernel\n";
  for (const SlowOp& op : std::span(ops).first(std::min(ops.size(), kMostShown)))
    text += fmt::format("    {:>7.1f} ms  {}: {}: {}\n", op.step_ms, op.scope, op.op, op.reason);
  return ops.size() > kMostShown ? text + fmt::format("    and {} more\n", ops.size() - kMostShown) : text;
}

std::string shapes_note(const PlanImpl& plan) {
  if (plan.variant_count() == 1) return "";
  std::string text =
      fmt::format("  shapes    {} in one arena; times are their mean, and the fullest has", plan.variant_count());
  for (const Slot* input : plan.step_of(plan.fullest).slots_of(Role::input)) {
    if (input->name != kPieceInfo) text += fmt::format(" {} {}", input->name, to_string(input->type.shape));
  }
  return text + '\n';
}

std::string ranks_note(const PlanImpl& plan) {
  const PlanSummary& summary = plan.summary;
  if (summary.ranks == 1) return "";
  return fmt::format(
      "  ranks     {} with up to {} samples each; all memory is for each rank\n"
      "            master weights and optimizer state are {}: {}{}\n"
      "            the step includes {:.1f} ms of waiting for a link of {:g} GB/s{}, which is an estimate\n",
      summary.ranks, plan.step.rank_batch(), summary.sharded ? "sharded" : "whole on each",
      format_bytes(summary.master_and_optimizer_bytes),
      summary.sharded ? fmt::format(", beside {} of gathered weights", format_bytes(summary.weight_copy_bytes)) : "",
      summary.communication_ms, summary.link_bytes_per_second / 1e9,
      plan.request.options.link_bytes_per_second > 0 ? "" : " (assumed)");
}

std::string host_note(const PlanImpl& plan) {
  const PlanSummary& summary = plan.summary;
  if (summary.offloaded_bytes == 0) return "";
  return fmt::format("  host      {} pinned, of which {} is weights and state; the limit is {}\n",
                     format_bytes(summary.offloaded_bytes), format_bytes(summary.streamed_bytes),
                     format_bytes(plan.request.host_limit()));
}

std::string results_note(const PlanImpl& plan) {
  if (plan.summary.bit_equal) return "bit-equal to training with no limit";
  const bool split = plan.summary.micro_batches.size() > 1 || plan.summary.ranks > 1;
  if (plan.strips_for_budget && (!split || plan.coupling.empty()))
    return "the budget cuts the pictures into strips, which changes rounding only";
  if (plan.coupling.empty()) return "the batch is split, which changes rounding only";
  if (plan.summary.ranks > 1) {
    return fmt::format("'{}' and its like, such as batch norm, are per rank{}; running statistics are rank 0's",
                       plan.coupling, plan.summary.micro_batches.size() > 1 ? " and per micro-batch" : "");
  }
  return fmt::format("the batch is split, so '{}' and its like see one micro-batch at a time", plan.coupling);
}

}  // namespace

std::string report(const Plan& plan) {
  const PlanImpl& impl = PlanImpl::of(plan);
  const PlanSummary& summary = impl.summary;
  const DeviceProfile& device = impl.request.device;
  const std::string reserve = impl.request.options.budget.kind == Budget::Kind::free
                                  ? fmt::format(" ({} free, less a reserve of 10%)", format_bytes(device.free_bytes))
                                  : "";
  return fmt::format(
      "Plan for {}: batch {}, {}\n"
      "  budget    {}{}\n"
      "  peak      {} (arena {}); no limit takes {}, and the least is {}\n"
      "  step      about {:.1f} ms, {:.0f}% more than with no limit\n"
      "  results   {}\n{}\n{}\n{}\n{}\n{}",
      device.gpu ? device.description : "the CPU", impl.step.batch, to_string(impl.request.precision()),
      format_bytes(summary.budget_bytes), reserve, format_bytes(summary.peak_bytes), format_bytes(summary.arena_bytes),
      format_bytes(summary.unconstrained_peak_bytes), format_bytes(summary.minimum_budget_bytes), summary.step_ms,
      100 * (summary.step_ms / impl.unconstrained_ms - 1), results_note(impl),
      host_note(impl) + ranks_note(impl) + shapes_note(impl), technique_table(impl), breakdown_table(impl),
      layer_table(impl), largest_tensors(impl) + slow_ops_note(impl));
}

}  // namespace snug
