#include "snug/planner/program_ladder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "snug/planner/cost_model.h"

namespace snug {

ProgramLadder::ProgramLadder(const Lowering& lowering, const Request& request, bool recompute)
    : lowering_(&lowering),
      link_(request.may_offload() ? link_of(request.device, request.host_limit()) : search::Link()),
      recompute_(recompute),
      seed_(request.search_seed) {}

std::vector<size_t> ProgramLadder::frontier(const Slots& slots, bool tight) {
  Placing& chosen = searched(slots);
  if (!tight || !recompute_) {
    std::vector<size_t> plain(chosen.plain_rungs);
    std::iota(plain.begin(), plain.end(), 0);
    return plain;
  }
  if (chosen.tight_frontier.empty()) {
    std::ranges::copy(offloader().lower_tightly(chosen.streamed, chosen.link, seed_), std::back_inserter(chosen.rungs));
    for (const search::Offloading& one : search::undominated(chosen.rungs, chosen.link))
      chosen.tight_frontier.push_back(std::ranges::find(chosen.rungs, one) - chosen.rungs.begin());
  }
  return chosen.tight_frontier;
}

search::Offloading ProgramLadder::rung(const Slots& slots, size_t index) {
  if (index > 0 || placing(slots).streams) return searched(slots).rungs[index];
  return {.peak_bytes = first().peak_bytes, .cost = first().cost};
}

const search::Order& ProgramLadder::order(const search::Offloading& rung) {
  return rung.rung == 0 ? first().order : offloader().ladder()[rung.rung].order;
}

Bytes ProgramLadder::height(const Slots& slots, size_t index) {
  std::map<size_t, search::Packing>& packings = placing(slots).packings;
  if (!packings.contains(index)) packings.emplace(index, lay_out(slots, index).packing);
  return packings[index].height;
}

const Layout& ProgramLadder::layout(const Slots& slots, size_t index) {
  if (std::exchange(laid_out_, {&slots, index}) != std::pair(&slots, index)) layout_ = lay_out(slots, index);
  return layout_;
}

Layout ProgramLadder::lay_out(const Slots& slots, size_t index) {
  const Placing& chosen = placing(slots);
  const search::Offloading found = rung(slots, index);
  std::vector<search::Absence> absences;
  if (chosen.streams || found.copies > 0) absences = offloader().absences(chosen.streamed, chosen.link, found);
  const auto packed = chosen.packings.find(index);
  return lowering_->lay_out(order(found), chosen.streamed, std::move(absences),
                            packed == chosen.packings.end() ? nullptr : &packed->second);
}

ProgramLadder::Placing& ProgramLadder::placing(const Slots& slots) {
  const auto [entry, fresh] = placings_.try_emplace(&slots);
  Placing& placing = entry->second;
  if (!fresh) return placing;
  placing.streamed = lowering_->streamed(slots);
  placing.streams = std::ranges::any_of(placing.streamed, [](Bytes bytes) { return bytes > 0; });
  placing.link = link_;
  placing.link.host_bytes -= slots.host_end() - kHostBase;
  placing.link.unpriced_host_bytes -= slots.host_end() - kHostBase;
  return placing;
}

ProgramLadder::Placing& ProgramLadder::searched(const Slots& slots) {
  Placing& chosen = placing(slots);
  if (chosen.plain_rungs > 0) return chosen;
  // Placings often differ only in states that this program never touches.
  const auto has_room = [&](const search::Link& link) {
    return offloader().ample_host_bytes() <= std::min(link.host_bytes, link.unpriced_host_bytes);
  };
  const auto twin = std::ranges::find_if(placings_, [&](const auto& entry) {
    const Placing& other = entry.second;
    return other.plain_rungs > 0 && other.streamed == chosen.streamed && has_room(other.link) && has_room(chosen.link);
  });
  if (twin == placings_.end()) {
    chosen.rungs = offloader().lower(chosen.streamed, chosen.link);
    if (const search::Offloading lowest = chosen.rungs.back(); lowest.copies > 0) {
      const search::Offloading roomy = offloader().with_room(chosen.streamed, chosen.link, lowest);
      if (roomy.peak_bytes <= lowest.peak_bytes && roomy.cost > lowest.cost) chosen.rungs.push_back(roomy);
    }
  } else {
    const Placing& other = twin->second;
    std::copy_n(other.rungs.begin(), other.plain_rungs, std::back_inserter(chosen.rungs));
    chosen.packings.insert(other.packings.begin(), other.packings.lower_bound(other.plain_rungs));
  }
  chosen.plain_rungs = chosen.rungs.size();
  return chosen;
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
