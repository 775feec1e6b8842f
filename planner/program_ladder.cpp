#include "snug/planner/program_ladder.h"

#include "snug/planner/cost_model.h"

namespace snug {
namespace {

std::vector<search::Rung> plain_ladder(const Lowering& lowering) {
  const search::Order order = lowering.graph_order();
  return {{order, search::trace_lifetimes(lowering.problem(), order).peak_bytes, lowering.seconds(order)}};
}

}  // namespace

ProgramLadder::ProgramLadder(const Lowering& lowering, const Request& request, bool recompute)
    : lowering_(&lowering),
      link_(request.may_offload() ? link_of(request.device, request.host_limit()) : search::Link()),
      offloader_(lowering.problem(), recompute ? search::build_ladder(lowering.problem()) : plain_ladder(lowering)) {}

ProgramLadder::Placing& ProgramLadder::placing(const Slots& slots) {
  const auto [entry, fresh] = placings_.try_emplace(&slots);
  Placing& placing = entry->second;
  if (!fresh) return placing;
  placing.streamed = lowering_->streamed(slots);
  placing.link = link_;
  placing.link.host_bytes -= slots.host_end() - kHostBase;
  placing.rungs = offloader_.lower(placing.streamed, placing.link);
  return placing;
}

const Layout& ProgramLadder::layout(const Slots& slots, size_t rung) {
  Placing& chosen = placing(slots);
  const auto [entry, fresh] = chosen.layouts.try_emplace(rung);
  if (fresh) {
    entry->second = lowering_->lay_out(order(chosen.rungs[rung]), chosen.streamed,
                                       offloader_.absences(chosen.streamed, chosen.link, chosen.rungs[rung]));
  }
  return entry->second;
}

}  // namespace snug
