#include "snug/planner/split.h"

#include <algorithm>

namespace snug {
namespace {

Bytes& part_for(Breakdown& breakdown, Role role) {
  switch (role) {
    case Role::parameter:
    case Role::statistic:
    case Role::constant:
    case Role::pending_statistic: return breakdown.weights;
    case Role::gradient: return breakdown.gradients;
    case Role::optimizer:
    case Role::control: return breakdown.optimizer;
    case Role::output: return breakdown.activations;
    default: return breakdown.inputs;
  }
}

// The loader's two batches and one result, as the host holds them. They count only where the host is the device.
Bytes host_batch_bytes(const Slots& slots, int64_t batch) {
  Bytes bytes = 0;
  for (const Slot& slot : slots.all()) {
    if (slot.role == Role::output) bytes += slot.type.bytes();
    if (slot.role != Role::input || slot.name == kPieceInfo) continue;
    bytes += 2 * batch * (slot.type.elements() / slot.type.shape[0]) * size_of(slot.type.host_dtype());
  }
  return bytes;
}

}  // namespace

Split::Split(const Request& request, int64_t piece_samples)
    : request_(request),
      piece_samples_(piece_samples),
      step_(build_step_graphs(request, piece_samples)),
      slots_(step_, request.options.check),
      searched_phase_(request.optimizer ? Phase::piece : Phase::evaluate) {
  for (const Phase phase : kPhases) {
    const Lowering& lowering = lowerings_[phase].emplace(step_.graphs[phase], request);
    if (phase != searched_phase_) plain_layouts_[phase] = lowering.lay_out(lowering.graph_order());
  }
}

std::string Split::obstacle() const {
  for (const auto& graph : step_.graphs) {
    for (const Node& node : graph->nodes()) {
      if (const std::string reason = node.op->obstacle(request_.device); !reason.empty())
        return node.label() + ": " + reason;
    }
  }
  return "";
}

Bytes Split::plain_peak_bytes() const {
  const search::Order order = searched().graph_order();
  return peak_bytes(search::trace_lifetimes(searched().problem(), order).peak_bytes, order.size());
}

double Split::least_seconds() const { return step_seconds(searched().graph_order()); }

Bytes Split::least_peak_bytes() const {
  return peak_bytes(searched().largest_task_bytes(), searched().problem().tasks.size());
}

std::optional<size_t> Split::fastest_within(Bytes budget) {
  for (size_t rung = 0; rung < ladder().size(); ++rung) {
    if (might_fit(rung, budget) && peak_bytes(rung) <= budget) return rung;
  }
  return std::nullopt;
}

// Packing and the launches' own overhead can leave the last rung above an earlier one.
size_t Split::smallest() {
  size_t best = ladder().size() - 1;
  for (size_t rung = best; rung-- > 0;) {
    if (might_fit(rung, peak_bytes(best)) && peak_bytes(rung) <= peak_bytes(best)) best = rung;
  }
  return best;
}

Bytes Split::peak_bytes(size_t rung) { return peak_bytes(layout(rung).packing.height, layout(rung).order.size()); }

double Split::seconds(size_t rung) { return step_seconds(ladder()[rung].order); }

PlanImpl Split::make_plan(size_t rung) {
  PlanImpl plan{.request = request_, .coupling = step_.coupling};
  plan.step = {.slots = slots_.all(),
               .batch = request_.options.batch,
               .piece_samples = piece_samples_,
               .guarded = request_.options.check};
  const auto layout_of = [&](Phase phase) -> const Layout& {
    return phase == searched_phase_ ? layout(rung) : plain_layouts_[phase];
  };
  Phase fullest = searched_phase_;
  for (const Phase phase : kPhases) {
    plan.step.programs[phase] = lowerings_[phase]->make_program(layout_of(phase), slots_);
    plan.step.arena_bytes = std::max(plan.step.arena_bytes, slots_.end() + layout_of(phase).packing.height);
    if (layout_of(phase).lifetimes.peak_bytes > layout_of(fullest).lifetimes.peak_bytes) fullest = phase;
  }
  plan.peak_tensors = lowerings_[fullest]->peak_tensors(layout_of(fullest));

  PlanSummary& summary = plan.summary;
  summary.peak_bytes = peak_bytes(rung);
  summary.arena_bytes = plan.step.arena_bytes;
  summary.live_peak_bytes = slots_.end() + layout_of(fullest).lifetimes.peak_bytes;
  summary.micro_batches = split_batch(request_.options.batch, piece_samples_);
  summary.recomputed_ops = std::ssize(layout(rung).order) - std::ssize(searched().problem().tasks);
  summary.in_place_ops = searched().count_in_place(layout(rung));
  summary.bit_equal = summary.micro_batches.size() == 1;
  summary.step_ms = 1e3 * seconds(rung);

  Breakdown& parts = summary.breakdown;
  for (const Slot& slot : slots_.all()) part_for(parts, slot.role) += slot.type.bytes();
  for (const LiveTensor& tensor : plan.peak_tensors) parts.activations += tensor.bytes;
  parts.workspace = lowerings_[fullest]->peak_workspace(layout_of(fullest));
  parts.padding = summary.arena_bytes - parts.weights - parts.gradients - parts.optimizer - parts.activations -
                  parts.inputs - parts.workspace;
  parts.overhead = summary.peak_bytes - summary.arena_bytes;
  return plan;
}

const std::vector<search::Rung>& Split::ladder() {
  if (!ladder_.empty()) return ladder_;
  if (request_.options.recompute) return ladder_ = search::build_ladder(searched().problem());
  const search::Order order = searched().graph_order();
  return ladder_ = {
             {order, search::trace_lifetimes(searched().problem(), order).peak_bytes, searched().seconds(order)}};
}

const Layout& Split::layout(size_t rung) {
  if (!layouts_.contains(rung)) layouts_[rung] = searched().lay_out(ladder()[rung].order);
  return layouts_[rung];
}

bool Split::might_fit(size_t rung, Bytes budget) const {
  return peak_bytes(ladder_[rung].peak_bytes, ladder_[rung].order.size()) <= budget;
}

Bytes Split::overhead_bytes(size_t searched_launches) const {
  auto launches = static_cast<int64_t>(searched_launches);
  for (const Layout& plain : plain_layouts_) launches += std::ssize(plain.order);
  const DeviceProfile& device = request_.device;
  return device.overhead_bytes + launches * device.overhead_bytes_per_launch +
         (device.gpu ? 0 : host_batch_bytes(slots_, request_.options.batch));
}

Bytes Split::peak_bytes(Bytes searched_height, size_t searched_launches) const {
  Bytes height = searched_height;
  for (const Layout& plain : plain_layouts_) height = std::max(height, plain.packing.height);
  return std::max(request_.device.startup_bytes, overhead_bytes(searched_launches) + slots_.end() + height);
}

double Split::step_seconds(const search::Order& searched_order) const {
  const auto plain = [&](Phase phase) { return lowerings_[phase]->seconds(plain_layouts_[phase].order); };
  const auto pieces = static_cast<double>(split_batch(request_.options.batch, piece_samples_).size());
  return plain(Phase::begin) + pieces * (plain(Phase::receive) + searched().seconds(searched_order)) +
         plain(Phase::update);
}

}  // namespace snug
