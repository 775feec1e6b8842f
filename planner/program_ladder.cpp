#include "snug/planner/program_ladder.h"

#include <algorithm>

#include "snug/planner/cost_model.h"

namespace snug {

ProgramLadder::ProgramLadder(const Lowering& lowering, const Request& request, bool recompute)
    : lowering_(&lowering),
      link_(request.may_offload() ? link_of(request.device, request.host_limit()) : search::Link()),
      recompute_(recompute),
      seed_(request.search_seed) {}

const std::vector<search::Offloading>& ProgramLadder::rungs(const Slots& slots) {
  Placing& chosen = placing(slots);
  if (chosen.rungs.empty()) chosen.rungs = offloader().lower(chosen.streamed, chosen.link);
  return chosen.rungs;
}

search::Offloading ProgramLadder::rung(const Slots& slots, size_t index) {
  if (index > 0 || placing(slots).streams) return rungs(slots)[index];
  return {.peak_bytes = first().peak_bytes, .cost = first().cost};
}

const search::Order& ProgramLadder::order(const search::Offloading& rung) {
  return rung.rung == 0 ? first().order : offloader().ladder()[rung.rung].order;
}

const Layout& ProgramLadder::layout(const Slots& slots, size_t index) {
  Placing& chosen = placing(slots);
  if (const auto known = chosen.layouts.find(index); known != chosen.layouts.end()) return known->second;
  const search::Offloading found = rung(slots, index);
  std::vector<search::Absence> absences;
  if (chosen.streams || found.copies > 0) absences = offloader().absences(chosen.streamed, chosen.link, found);
  return chosen.layouts[index] = lowering_->lay_out(order(found), chosen.streamed, std::move(absences));
}

ProgramLadder::Placing& ProgramLadder::placing(const Slots& slots) {
  if (const auto known = placings_.find(&slots); known != placings_.end()) return *known->second;
  auto fresh = std::make_shared<Placing>(Placing{.streamed = lowering_->streamed(slots), .link = link_});
  fresh->streams = std::ranges::any_of(fresh->streamed, [](Bytes bytes) { return bytes > 0; });
  fresh->link.host_bytes -= slots.host_end() - kHostBase;
  fresh->link.unpriced_host_bytes -= slots.host_end() - kHostBase;
  const auto free_room = [](const search::Link& link) { return std::min(link.host_bytes, link.unpriced_host_bytes); };
  for (const auto& [other_slots, other] : placings_) {
    if (!other->rungs.empty() && other->streamed == fresh->streamed &&
        offloader().ample_host_bytes() <= std::min(free_room(other->link), free_room(fresh->link))) {
      fresh = other;
      break;
    }
  }
  return *(placings_[&slots] = fresh);
}

const search::Rung& ProgramLadder::first() {
  if (first_) return *first_;
  if (recompute_) return first_.emplace(search::find_first_rung(lowering_->problem(), seed_));
  const search::Order order = lowering_->graph_order();
  return first_.emplace(search::Rung{order, search::peak_of(lowering_->problem(), order), lowering_->seconds(order)});
}

search::Offloader& ProgramLadder::offloader() {
  if (offloader_) return *offloader_;
  const search::Problem& problem = lowering_->problem();
  return offloader_.emplace(problem, recompute_ ? search::build_ladder(problem, first(), seed_) : std::vector{first()});
}

}  // namespace snug
