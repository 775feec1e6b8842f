#include "snug/planner/split.h"

#include <algorithm>
#include <utility>

#include "snug/planner/cost_model.h"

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
      slots_(step_, request.options.check, false),
      slots_with_host_(step_, request.options.check, request.may_offload()),
      fixed_overhead_bytes_(request.device.overhead_bytes),
      searched_phase_(request.optimizer ? Phase::piece : Phase::evaluate) {
  for (const Phase phase : kPhases) {
    const Lowering& lowering = lowerings_[phase].emplace(step_.graphs[phase], request);
    if (phase != searched_phase_) plain_layouts_[phase] = lowering.lay_out(lowering.graph_order());
    fixed_overhead_bytes_ += std::ssize(plain_layouts_[phase].order) * request.device.overhead_bytes_per_launch;
  }
  if (!request.device.gpu)
    fixed_overhead_bytes_ += host_batch_bytes(slots_, request.options.batch) + request.options.data_bytes;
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
  return peak_bytes(slots_, search::trace_lifetimes(searched().problem(), order).peak_bytes, order.size());
}

double Split::least_seconds() const { return step_seconds(searched().seconds(searched().graph_order())); }

Bytes Split::least_peak_bytes() const {
  return peak_bytes(slots_with_host_, searched().largest_task_bytes(), searched().problem().tasks.size());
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

Bytes Split::peak_bytes(size_t rung) { return peak_bytes(rungs()[rung], layout(rung).packing.height); }

PlanImpl Split::make_plan(size_t rung) {
  const Slots& slots = *rungs()[rung].slots;
  const Bytes on_host = host_bytes(rungs_[rung]);
  PlanImpl plan{.request = request_, .coupling = step_.coupling};
  plan.step = {.slots = slots.all(),
               .host_bytes = on_host > 0 ? slots.host_end() - kHostBase - slots.host_bytes() + on_host : 0,
               .batch = request_.options.batch,
               .piece_samples = piece_samples_,
               .guarded = request_.options.check};
  Phase fullest = searched_phase_;
  for (const Phase phase : kPhases) {
    const Layout& placed = layout(rung, phase);
    plan.step.programs[phase] = lowerings_[phase]->make_program(placed, slots);
    plan.step.arena_bytes = std::max(plan.step.arena_bytes, slots.end() + placed.packing.height);
    if (placed.lifetimes.peak_bytes > layout(rung, fullest).lifetimes.peak_bytes) fullest = phase;
  }
  describe(rung, fullest, plan);
  return plan;
}

void Split::describe(size_t rung, Phase fullest, PlanImpl& plan) {
  const search::Order& order = layout(rung).order;
  plan.peak_tensors = lowerings_[fullest]->peak_tensors(layout(rung, fullest));
  plan.resident_peak_bytes =
      peak_bytes(slots_, search::trace_lifetimes(searched().problem(), order).peak_bytes, order.size());
  plan.resident_ms = 1e3 * step_seconds(searched().seconds(order));

  PlanSummary& summary = plan.summary;
  summary.peak_bytes = peak_bytes(rung);
  summary.arena_bytes = plan.step.arena_bytes;
  summary.live_peak_bytes = rungs_[rung].slots->end() + layout(rung, fullest).lifetimes.peak_bytes;
  summary.micro_batches = split_batch(request_.options.batch, piece_samples_);
  summary.recomputed_ops = std::ssize(order) - std::ssize(searched().problem().tasks);
  summary.in_place_ops = searched().count_in_place(layout(rung));
  summary.offloaded_bytes = plan.step.host_bytes;
  summary.bit_equal = summary.micro_batches.size() == 1;
  summary.step_ms = 1e3 * seconds(rung);

  Breakdown& parts = summary.breakdown;
  for (const Slot& slot : plan.step.slots) {
    if (slot.offset < kHostBase) part_for(parts, slot.role) += slot.type.bytes();
  }
  for (const LiveTensor& tensor : plan.peak_tensors) parts.activations += tensor.bytes;
  parts.workspace = lowerings_[fullest]->peak_workspace(layout(rung, fullest));
  parts.padding = summary.arena_bytes - parts.weights - parts.gradients - parts.optimizer - parts.activations -
                  parts.inputs - parts.workspace;
  parts.overhead = summary.peak_bytes - summary.arena_bytes;
}

std::vector<search::Rung> Split::search() const {
  const search::Problem& problem = searched().problem();
  const search::Order order = searched().graph_order();
  std::vector<search::Rung> ladder{
      {order, search::trace_lifetimes(problem, order).peak_bytes, searched().seconds(order)}};
  if (request_.options.recompute) ladder = search::build_ladder(problem);
  if (!request_.may_offload()) return ladder;
  return search::add_offloads(problem, std::move(ladder), link_of(request_.device, request_.options.offload_limit));
}

const std::vector<Split::Rung>& Split::rungs() {
  if (is_searched()) return rungs_;
  ladder_ = search();
  for (size_t order = 0; order < ladder_.size(); ++order) {
    const double seconds = step_seconds(ladder_[order].cost);
    rungs_.push_back({order, &slots_, seconds});
    if (slots_with_host_.host_bytes() == 0) continue;
    const Rung lighter{order, &slots_with_host_,
                       seconds + host_state_seconds(slots_with_host_.host_bytes(), request_.device)};
    if (host_bytes(lighter) <= request_.options.offload_limit) rungs_.push_back(lighter);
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

const Layout& Split::layout(size_t rung) {
  const size_t order = rungs()[rung].order;
  if (!layouts_.contains(order)) layouts_[order] = searched().lay_out(ladder_[order].order, ladder_[order].offloads);
  return layouts_[order];
}

Bytes Split::unpacked_peak_bytes(const Rung& rung) const { return peak_bytes(rung, ladder_[rung.order].peak_bytes); }

Bytes Split::host_bytes(const Rung& rung) const {
  return rung.slots->host_bytes() + searched().host_bytes(ladder_[rung.order].offloads);
}

Bytes Split::peak_bytes(const Rung& rung, Bytes searched_height) const {
  const search::Rung& found = ladder_[rung.order];
  const Bytes page_tables = host_bytes(rung) / 256;  // the device maps pinned memory in its own
  return peak_bytes(*rung.slots, searched_height, found.order.size() + 2 * found.offloads.size()) + page_tables;
}

Bytes Split::peak_bytes(const Slots& slots, Bytes searched_height, size_t searched_launches) const {
  Bytes height = searched_height;
  for (const Layout& plain : plain_layouts_) height = std::max(height, plain.packing.height);
  const Bytes overhead =
      fixed_overhead_bytes_ + static_cast<Bytes>(searched_launches) * request_.device.overhead_bytes_per_launch;
  return std::max(request_.device.startup_bytes, overhead + slots.end() + height);
}

double Split::step_seconds(double piece_seconds) const {
  const auto plain = [&](Phase phase) { return lowerings_[phase]->seconds(plain_layouts_[phase].order); };
  const auto pieces = static_cast<double>(split_batch(request_.options.batch, piece_samples_).size());
  return plain(Phase::begin) + pieces * (plain(Phase::receive) + piece_seconds) + plain(Phase::update);
}

}  // namespace snug
