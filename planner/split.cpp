#include "snug/planner/split.h"

#include <algorithm>
#include <utility>

#include "snug/planner/cost_model.h"
#include "snug/planner/passes/collectives.h"
#include "snug/planner/passes/passes.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {
namespace {

Bytes& part_for(Breakdown& breakdown, Role role) {
  switch (role) {
    case Role::parameter:
    case Role::statistic:
    case Role::constant:
    case Role::copy:
    case Role::pending_statistic: return breakdown.weights;
    case Role::gradient: return breakdown.gradients;
    case Role::optimizer:
    case Role::control: return breakdown.optimizer;
    case Role::output: return breakdown.activations;
    default: return breakdown.inputs;
  }
}

// The loader's two batches, one result and the model's own values, as the host holds them. They count only where the
// host is the device.
Bytes host_batch_bytes(const Slots& slots, int64_t batch) {
  Bytes bytes = 0;
  for (const Slot& slot : slots.all()) {
    if (slot.role == Role::output) bytes += slot.type.elements() * size_of(DType::f32);
    if (slot.init.given) bytes += std::ssize(*slot.init.given) * size_of(DType::f32);
    if (slot.role != Role::input || slot.name == kPieceInfo) continue;
    bytes += 2 * batch * (slot.type.elements() / slot.type.shape[0]) * size_of(slot.type.host_dtype());
  }
  return bytes;
}

void find_slow_ops(PlanImpl& plan) {
  const DeviceProfile& device = plan.request.device;
  std::vector<SlowOp>& found = plan.summary.slow_ops;
  const auto runs = static_cast<double>(plan.summary.micro_batches.size()) / static_cast<double>(plan.variant_count());
  for (size_t variant = 0; variant < plan.variant_count(); ++variant) {
    const Program& program = plan.step_of(variant).programs[plan.request.optimizer ? Phase::piece : Phase::evaluate];
    for (const Launch& launch : program.launches) {
      const Node& node = program.graph->nodes()[launch.node];
      std::string reason = node.op->efficiency(types_of(node.inputs), device).slow;
      if (reason.empty()) continue;
      auto op = std::ranges::find_if(found,
                                     [&](const SlowOp& s) { return s.scope == node.scope && s.op == node.op->name(); });
      if (op == found.end()) op = found.insert(op, {node.scope, std::string(node.op->name()), std::move(reason)});
      op->step_ms += 1e3 * runs * estimate_seconds(node, device);
    }
  }
  std::ranges::stable_sort(found, std::greater(), &SlowOp::step_ms);
}

void describe_ranks(const StepPlan& step, PlanSummary& summary) {
  summary.ranks = step.ranks;
  for (const Slot& slot : step.slots) {
    const bool master =
        slot.role == Role::optimizer || (slot.role == Role::parameter && step.find(Role::gradient, slot.name));
    const Bytes own = master ? slot.held_bytes() / std::max(1, slot.shards.held) : 0;
    summary.master_and_optimizer_bytes += own;
    if (master || slot.role == Role::copy) summary.weight_copy_bytes += slot.held_bytes() - own;
    summary.sharded |= slot.shards.held > 0;
  }
}

}  // namespace

Split::Split(const Request& request, int64_t piece_samples)
    : Split(request, piece_samples, compile_step(request, piece_samples)) {}

Split::Split(const Request& request, int64_t piece_samples, const std::vector<StepGraphs>& graphs)
    : request_(request),
      piece_samples_(piece_samples),
      slots_(graphs, request.options.check, false),
      slots_with_host_(graphs, request.options.check, request.may_offload()),
      fixed_overhead_bytes_(request.device.overhead_bytes) {
  variants_.reserve(graphs.size());
  for (const StepGraphs& step : graphs) {
    variants_.emplace_back(step, request);
    if (coupling_.empty()) coupling_ = step.coupling;
    for (const Phase phase : {Phase::begin, request.optimizer ? Phase::piece : Phase::evaluate, Phase::update}) {
      communication_seconds_ +=
          exposed_seconds(phase, *step.graphs[phase], slots_.all(), request) / static_cast<double>(graphs.size());
    }
  }
  if (!request.device.gpu)
    fixed_overhead_bytes_ += host_batch_bytes(slots_, request.rank_batch()) + request.options.data_bytes;
}

std::string Split::obstacle() const {
  for (const Variant& variant : variants_) {
    if (std::string found = variant.obstacle(request_.device); !found.empty()) return found;
  }
  return "";
}

Bytes Split::plain_peak_bytes() const {
  return peak_bytes(
      slots_, together([&](size_t v) { return variants_[v].resident_needs(variants_[v].searched().graph_order()); }));
}

double Split::least_seconds() const {
  return step_seconds([&](size_t v) { return variants_[v].searched().seconds(variants_[v].searched().graph_order()); });
}

Bytes Split::least_peak_bytes() const {
  return peak_bytes(slots_with_host_, together([&](size_t v) { return variants_[v].least_needs(); }));
}

std::optional<size_t> Split::fastest_within(Bytes budget) {
  for (size_t rung = 0; rung < rungs().size(); ++rung) {
    if (unpacked_peak_bytes(rungs_[rung]) <= budget && peak_bytes(rung) <= budget) return rung;
  }
  return std::nullopt;
}

// Packing can leave the last rung above an earlier one.
size_t Split::smallest() {
  size_t best = rungs().size() - 1;
  for (size_t rung = best; rung-- > 0;) {
    if (unpacked_peak_bytes(rungs_[rung]) <= peak_bytes(best) && peak_bytes(rung) <= peak_bytes(best)) best = rung;
  }
  return best;
}

Bytes Split::peak_bytes(size_t rung) {
  const Rung& chosen = rungs()[rung];
  return mapped_peak_bytes(*chosen.slots, together([&](size_t v) { return variants_[v].needs(chosen.orders[v]); }));
}

PlanImpl Split::make_plan(size_t rung) {
  const Rung& chosen = rungs()[rung];
  const Slots& slots = *chosen.slots;
  const Needs needs = together([&](size_t v) { return variants_[v].needs(chosen.orders[v]); });
  const bool on_host = slots.host_bytes() + needs.host_bytes > 0;
  PlanImpl plan{.request = request_, .coupling = coupling_};
  for (size_t v = 0; v < variants_.size(); ++v) {
    StepPlan& step = v == 0 ? plan.step : plan.other_steps.emplace_back();
    step = {.slots = slots.of_variant(v),
            .arena_bytes = slots.end() + needs.height,
            .host_bytes = on_host ? slots.host_end() - kHostBase + needs.host_bytes : 0,
            .batch = request_.options.batch,
            .piece_samples = piece_samples_,
            .guarded = request_.options.check,
            .ranks = request_.ranks()};
    for (const Phase phase : kPhases) {
      Program& program = step.programs[phase] =
          variants_[v].lowering(phase).make_program(variants_[v].layout(chosen.orders[v], phase), slots);
      std::vector<int> nodes(program.launches.size());
      std::ranges::transform(program.launches, nodes.begin(), &Launch::node);
      program.collectives = place_collectives(phase, *program.graph, nodes, step.slots, request_);
    }
  }
  describe(rung, plan);
  return plan;
}

void Split::describe(size_t rung, PlanImpl& plan) {
  const Rung& chosen = rungs_[rung];
  const auto layout = [&](size_t v) -> const Layout& { return variants_[v].layout(chosen.orders[v]); };
  PlanSummary& summary = plan.summary;
  const Lowering* fullest = &variants_[0].searched();
  const Layout* at_peak = &layout(0);
  for (size_t v = 0; v < variants_.size(); ++v) {
    const Lowering& searched = variants_[v].searched();
    summary.recomputed_ops =
        std::max(summary.recomputed_ops, std::ssize(layout(v).order) - std::ssize(searched.problem().tasks));
    summary.in_place_ops = std::max(summary.in_place_ops, searched.count_in_place(layout(v)));
    for (const Phase phase : kPhases) {
      const Layout& placed = variants_[v].layout(chosen.orders[v], phase);
      if (placed.lifetimes.peak_bytes <= at_peak->lifetimes.peak_bytes) continue;
      plan.fullest = v;
      fullest = &variants_[v].lowering(phase);
      at_peak = &placed;
    }
  }
  plan.peak_tensors = fullest->peak_tensors(*at_peak);
  plan.resident_peak_bytes =
      peak_bytes(slots_, together([&](size_t v) { return variants_[v].resident_needs(layout(v).order); }));
  plan.resident_ms = 1e3 * step_seconds([&](size_t v) { return variants_[v].searched().seconds(layout(v).order); });

  summary.peak_bytes = peak_bytes(rung);
  summary.arena_bytes = plan.step.arena_bytes;
  summary.live_peak_bytes = chosen.slots->end() + at_peak->lifetimes.peak_bytes;
  summary.micro_batches = split_batch(request_.rank_batch(), piece_samples_);
  summary.offloaded_bytes = plan.step.host_bytes;
  summary.bit_equal = summary.micro_batches.size() == 1 && request_.ranks() == 1;
  summary.step_ms = 1e3 * seconds(rung);
  summary.communication_ms = 1e3 * communication_seconds_;
  summary.link_bytes_per_second = request_.ranks() > 1 ? request_.link_rate() : 0;
  describe_ranks(plan.step, summary);
  find_slow_ops(plan);

  Breakdown& parts = summary.breakdown;
  for (const Slot& slot : chosen.slots->all()) {
    if (slot.offset < kHostBase) part_for(parts, slot.role) += slot.held_bytes();
  }
  for (const LiveTensor& tensor : plan.peak_tensors) parts.activations += tensor.bytes;
  parts.workspace = fullest->peak_workspace(*at_peak);
  parts.padding = summary.arena_bytes - parts.weights - parts.gradients - parts.optimizer - parts.activations -
                  parts.inputs - parts.workspace;
  parts.overhead = summary.peak_bytes - summary.arena_bytes;
}

void Split::add_rungs(const std::vector<size_t>& orders) {
  const double seconds = step_seconds([&](size_t v) { return variants_[v].ladder()[orders[v]].cost; });
  rungs_.push_back({orders, &slots_, seconds});
  const Bytes moved = slots_with_host_.host_bytes();
  if (moved > 0 && moved + unpacked_needs(rungs_.back()).host_bytes <= request_.options.offload_limit)
    rungs_.push_back({orders, &slots_with_host_, seconds + host_state_seconds(moved, request_.device)});
}

const std::vector<Split::Rung>& Split::rungs() {
  if (is_searched()) return rungs_;
  cpu::parallel_for(std::ssize(variants_), 1, [&](int64_t v, int64_t /*one*/) { variants_[v].search(request_); });
  // Only the fullest variant steps down its ladder, so a small one gives up nothing for a large one's sake.
  for (std::vector<size_t> orders(variants_.size());;) {
    add_rungs(orders);
    const auto peak = [&](size_t v) { return variants_[v].ladder()[orders[v]].peak_bytes; };
    size_t fullest = 0;
    for (size_t v = 1; v < variants_.size(); ++v) fullest = peak(v) > peak(fullest) ? v : fullest;
    if (++orders[fullest] == variants_[fullest].ladder().size()) break;
  }
  std::ranges::stable_sort(rungs_, {}, &Rung::seconds);
  // Each that stays is smaller than all the faster ones.
  Bytes least = INT64_MAX;
  std::erase_if(rungs_, [&](const Rung& rung) {
    const Bytes bytes = unpacked_peak_bytes(rung);
    return bytes >= std::exchange(least, std::min(least, bytes));
  });
  return rungs_;
}

// The variants take turns in one arena and one pinned region, but each has its own launches.
Needs Split::together(const std::function<Needs(size_t)>& needs) const {
  Needs all;
  for (size_t v = 0; v < variants_.size(); ++v) {
    const Needs one = needs(v);
    all = {std::max(all.height, one.height), all.launches + one.launches, std::max(all.host_bytes, one.host_bytes)};
  }
  return all;
}

Needs Split::unpacked_needs(const Rung& rung) const {
  return together([&](size_t v) { return variants_[v].unpacked_needs(rung.orders[v]); });
}

Bytes Split::peak_bytes(const Slots& slots, const Needs& needs) const {
  const Bytes overhead =
      fixed_overhead_bytes_ + static_cast<Bytes>(needs.launches) * request_.device.overhead_bytes_per_launch;
  return std::max(request_.device.startup_bytes, overhead + slots.end() + needs.height);
}

// The device keeps page tables for pinned memory in its own.
Bytes Split::mapped_peak_bytes(const Slots& slots, const Needs& needs) const {
  return peak_bytes(slots, needs) + (slots.host_bytes() + needs.host_bytes) / 256;
}

double Split::step_seconds(const std::function<double(size_t)>& piece_seconds) const {
  const size_t pieces = split_batch(request_.rank_batch(), piece_samples_).size();
  double total = 0;
  for (size_t v = 0; v < variants_.size(); ++v) total += variants_[v].step_seconds(piece_seconds(v), pieces);
  return total / static_cast<double>(variants_.size()) + communication_seconds_;
}

}  // namespace snug
