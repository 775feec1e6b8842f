#include "snug/planner/variant.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "snug/planner/cost_model.h"

namespace snug {
namespace {

// The GPU's kernels number an image's pixels with 32 bits, whichever op they serve.
std::string obstacle_of(const Node& node, const DeviceProfile& device) {
  if (std::string own = node.op->obstacle(device); !own.empty() || !device.gpu) return own;
  for (const std::vector<Value>* operands : {&node.inputs, &node.outputs}) {
    for (const Value operand : *operands) {
      const TensorType& type = Graph::of(operand).info(operand).type;
      if (type.channels_last() && type.rows() > INT32_MAX)
        return fmt::format("a tensor of {} pixels is past the GPU's limit of 2^31", type.rows());
    }
  }
  return "";
}

constexpr std::array kPlainPhases{Phase::begin, Phase::receive, Phase::update};

Needs needs_of(ProgramLadder& ladder, const Slots& slots, size_t rung, bool packed) {
  const search::Offloading found = ladder.rung(slots, rung);
  return {packed ? ladder.height(slots, rung) : found.peak_bytes,
          ladder.order(found).size() + static_cast<size_t>(found.copies), found.host_bytes};
}

}  // namespace

Variant::Variant(StepGraphs step, const Request& request)
    : step_(std::move(step)), searched_phase_(request.optimizer ? Phase::piece : Phase::evaluate) {
  for (const Phase phase : kPhases) lowerings_[phase].emplace(step_.graphs[phase], request);
  for (const Phase phase : kPlainPhases) plain_layouts_[phase] = lowering(phase).lay_out(lowering(phase).graph_order());
  ladder_.emplace(searched(), request, request.options.recompute);
  if (searched_phase_ != Phase::evaluate) evaluation_.emplace(lowering(Phase::evaluate), request, false);
}

std::string Variant::obstacle(const DeviceProfile& device) const {
  for (const auto& graph : step_.graphs) {
    for (const Node& node : graph->nodes()) {
      if (const std::string reason = obstacle_of(node, device); !reason.empty()) return node.label() + ": " + reason;
    }
  }
  return "";
}

const Layout& Variant::layout(const Slots& slots, size_t rung, Phase phase) {
  if (phase == searched_phase_) return ladder_->layout(slots, rung);
  if (phase != Phase::evaluate) return plain_layouts_[phase];
  const Bytes height = std::max(plain_needs().height, ladder_->height(slots, rung));
  return evaluation_->layout(slots, evaluation_rung(slots, height, true));
}

size_t Variant::evaluation_rung(const Slots& slots, Bytes height, bool packed) {
  const auto is_too_high = [&](size_t rung) {
    return evaluation_->rung(slots, rung).peak_bytes > height ||
           needs_of(*evaluation_, slots, rung, packed).height > height;
  };
  size_t rung = 0;
  while (is_too_high(rung) && rung + 1 < evaluation_->frontier(slots).size()) ++rung;
  return rung;
}

Needs Variant::needs(const Slots& slots, size_t rung, bool packed) {
  const Needs needs = needs_of(*ladder_, slots, rung, packed).with(plain_needs());
  if (!evaluation_) return needs;
  return needs.with(needs_of(*evaluation_, slots, evaluation_rung(slots, needs.height, packed), packed));
}

Needs Variant::resident_needs(const search::Order& order) const {
  const auto needs_in = [](const Lowering& program, const search::Order& steps) {
    return Needs{search::peak_of(program.problem(), steps), steps.size()};
  };
  const Lowering& evaluation = lowering(Phase::evaluate);
  const Needs needs = needs_in(searched(), order).with(plain_needs());
  return &evaluation == &searched() ? needs : needs.with(needs_in(evaluation, evaluation.graph_order()));
}

Needs Variant::plain_needs() const {
  Needs needs;
  for (const Layout& plain : plain_layouts_) needs = needs.with({plain.packing.height, plain.order.size()});
  return needs;
}

Variant::Bounds Variant::bounds(const Slots& slots, const DeviceProfile& device) const {
  const search::Streamed streamed = searched().streamed(slots);
  const Needs needs = plain_needs().with({searched().largest_task_bytes(streamed), searched().problem().tasks.size()});
  const auto bytes = static_cast<double>(std::accumulate(streamed.begin(), streamed.end(), Bytes{0}));
  const double ops = searched().seconds(searched().graph_order());
  if (bytes == 0) return {needs, ops};
  const search::Link link = link_of(device, 0);
  return {needs, std::max(ops, bytes * link.cost_per_byte) + bytes * link.drag_per_byte};
}

double Variant::step_seconds(double piece_seconds, size_t pieces) const {
  const auto plain = [&](Phase phase) { return lowering(phase).seconds(plain_layouts_[phase].order); };
  return plain(Phase::begin) + static_cast<double>(pieces) * (plain(Phase::receive) + piece_seconds) +
         plain(Phase::update);
}

double Variant::host_seconds(const Slots& slots, size_t pieces, const DeviceProfile& device) const {
  if (slots.host_bytes() == 0) return 0;
  const auto plain = [&](Phase phase) { return lowering(phase).bytes_reached_on_host(slots, false); };
  const Bytes each_piece = plain(Phase::receive) + searched().bytes_reached_on_host(slots, true);
  return host_state_seconds(plain(Phase::begin) + static_cast<Bytes>(pieces) * each_piece + plain(Phase::update),
                            device);
}

}  // namespace snug
