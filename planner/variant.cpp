#include "snug/planner/variant.h"

#include <fmt/format.h>

#include <algorithm>

#include "snug/planner/cost_model.h"

namespace snug {
namespace {

// The GPU's kernels number an image's pixels with 32 bits, whichever op they serve.
std::string obstacle_of(const Node& node, const DeviceProfile& device) {
  if (std::string own = node.op->obstacle(device); !own.empty() || !device.gpu) return own;
  for (const std::vector<Value>* operands : {&node.inputs, &node.outputs}) {
    for (const TensorType& type : types_of(*operands)) {
      if (type.channels_last() && type.rows() > INT32_MAX)
        return fmt::format("a tensor of {} pixels is past the GPU's limit of 2^31", type.rows());
    }
  }
  return "";
}

}  // namespace

Variant::Variant(StepGraphs step, const Request& request)
    : step_(std::move(step)), searched_phase_(request.optimizer ? Phase::piece : Phase::evaluate) {
  for (const Phase phase : kPhases) {
    step_.graphs[phase]->seal();
    const Lowering& lowering = lowerings_[phase].emplace(step_.graphs[phase], request);
    if (phase != searched_phase_) plain_layouts_[phase] = lowering.lay_out(lowering.graph_order());
  }
}

std::string Variant::obstacle(const DeviceProfile& device) const {
  for (const auto& graph : step_.graphs) {
    for (const Node& node : graph->nodes()) {
      if (const std::string reason = obstacle_of(node, device); !reason.empty()) return node.label() + ": " + reason;
    }
  }
  return "";
}

void Variant::search(const Request& request) {
  const search::Problem& problem = searched().problem();
  const search::Order order = searched().graph_order();
  ladder_ = {{order, search::trace_lifetimes(problem, order).peak_bytes, searched().seconds(order)}};
  if (request.options.recompute) ladder_ = search::build_ladder(problem);
  if (request.may_offload())
    ladder_ = search::add_offloads(problem, std::move(ladder_), link_of(request.device, request.options.offload_limit));
}

const Layout& Variant::layout(size_t rung, Phase phase) {
  if (phase != searched_phase_) return plain_layouts_[phase];
  if (!layouts_.contains(rung)) layouts_[rung] = searched().lay_out(ladder_[rung].order, ladder_[rung].offloads);
  return layouts_[rung];
}

Needs Variant::resident_needs(const search::Order& order) const {
  return with_other_programs({search::trace_lifetimes(searched().problem(), order).peak_bytes, order.size()});
}

Needs Variant::least_needs() const {
  return with_other_programs({searched().largest_task_bytes(), searched().problem().tasks.size()});
}

Needs Variant::rung_needs(size_t rung, Bytes height) const {
  const search::Rung& found = ladder_[rung];
  return with_other_programs(
      {height, found.order.size() + 2 * found.offloads.size(), searched().host_bytes(found.offloads)});
}

Needs Variant::with_other_programs(Needs needs) const {
  for (const Layout& plain : plain_layouts_) {
    needs.height = std::max(needs.height, plain.packing.height);
    needs.launches += plain.order.size();
  }
  return needs;
}

double Variant::step_seconds(double piece_seconds, size_t pieces) const {
  const auto plain = [&](Phase phase) { return lowering(phase).seconds(plain_layouts_[phase].order); };
  return plain(Phase::begin) + static_cast<double>(pieces) * (plain(Phase::receive) + piece_seconds) +
         plain(Phase::update);
}

}  // namespace snug
