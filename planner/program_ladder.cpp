#include "snug/planner/program_ladder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "snug/planner/cost_model.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {
namespace {

// Or that of the lowest, if none is.
double cost_within(const std::vector<search::Offloading>& frontier, Bytes height) {
  double cost = frontier.back().cost;
  for (const search::Offloading& rung : frontier) {
    if (rung.peak_bytes <= height) cost = std::min(cost, rung.cost);
  }
  return cost;
}

// Refining is held to this, which tells beforehand where it cannot win.
double least_cost_near(const std::vector<search::Offloading>& starts, double base_cost, int band, Bytes height) {
  constexpr double kMostSaved = 0.1;  // of the time that fitting adds with a twentieth more memory
  height = std::min(height, search::band_floor(band + 1));
  return std::lerp(cost_within(starts, height + height / 20), base_cost, kMostSaved);
}

}  // namespace

ProgramLadder::ProgramLadder(const Lowering& lowering, const Request& request, bool recompute)
    : lowering_(&lowering),
      link_(request.may_offload() ? link_of(request.device, request.host_limit()) : search::Link()),
      recompute_(recompute),
      seed_(request.search_seed) {}

const std::vector<size_t>& ProgramLadder::frontier(const Slots& slots, Closeness closeness) {
  Placing& chosen = placing(slots);
  if (const auto known = chosen.frontiers.find(closeness); known != chosen.frontiers.end()) return known->second;
  if (closeness != Closeness()) frontier(slots);
  std::vector<search::Offloading> found;
  const Placing* other = twin(chosen, closeness);
  if (other) {
    for (const size_t index : other->frontiers.at(closeness)) found.push_back(other->rungs[index]);
  } else {
    found = closeness.band    ? refine(slots, *closeness.band)
            : closeness.tight ? search_tightly(slots)
                              : search_plainly(chosen);
  }
  std::vector<size_t>& indexes = chosen.frontiers[closeness];
  for (const search::Offloading& rung : found) {
    const size_t index = std::ranges::find(chosen.rungs, rung) - chosen.rungs.begin();
    if (index == chosen.rungs.size()) chosen.rungs.push_back(rung);
    if (other) {
      const auto packed = other->packings.find(other->frontiers.at(closeness)[indexes.size()]);
      if (packed != other->packings.end()) chosen.packings.emplace(index, packed->second);
    }
    indexes.push_back(index);
  }
  return indexes;
}

double ProgramLadder::least_refined_cost(const Slots& slots, int band, Bytes height) {
  return least_cost_near(starts_for(slots, band), first().cost, band, height);
}

search::Offloading ProgramLadder::rung(const Slots& slots, size_t index) {
  if (index == 0 && !placing(slots).streams) return {.peak_bytes = first().peak_bytes, .cost = first().cost};
  frontier(slots);
  return placing(slots).rungs[index];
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

// Placings often differ only in states that this program never touches.
const ProgramLadder::Placing* ProgramLadder::twin(const Placing& placing, Closeness closeness) {
  const auto has_room = [&](const search::Link& link) {
    return offloader().ample_host_bytes() <= std::min(link.host_bytes, link.unpriced_host_bytes);
  };
  for (const auto& [slots, other] : placings_) {
    if (other.frontiers.contains(closeness) && other.streamed == placing.streamed && has_room(other.link) &&
        has_room(placing.link))
      return &other;
  }
  return nullptr;
}

std::vector<search::Offloading> ProgramLadder::rungs_on(const Slots& slots, Closeness closeness) {
  std::vector<search::Offloading> rungs;
  for (const size_t index : frontier(slots, closeness)) rungs.push_back(placing(slots).rungs[index]);
  return rungs;
}

std::vector<search::Offloading> ProgramLadder::search_plainly(const Placing& placing) {
  std::vector<search::Offloading> rungs = offloader().lower(placing.streamed, placing.link);
  if (const search::Offloading lowest = rungs.back(); lowest.copies > 0) {
    const search::Offloading roomy = offloader().with_room(placing.streamed, placing.link, lowest);
    if (roomy.peak_bytes <= lowest.peak_bytes && roomy.cost > lowest.cost) rungs.push_back(roomy);
  }
  return rungs;
}

std::vector<search::Offloading> ProgramLadder::search_tightly(const Slots& slots) {
  const Placing& chosen = placing(slots);
  std::vector<search::Offloading> rungs = rungs_on(slots, {});
  if (!recompute_) return rungs;
  if (!offloader().has_tight_rungs()) {
    const search::Rung& start = offloader().tight_start();
    std::vector<std::vector<search::TightRung>> found(search::tight_searches_for(lowering_->problem()));
    cpu::parallel_for(std::ssize(found), 1, [&](int64_t i, int64_t /*one*/) {
      found[i] = search::find_tight_rungs(lowering_->problem(), start, link_.cost_per_byte, seed_ + (i << 32));
    });
    for (std::vector<search::TightRung>& one : found) offloader().add_tight_rungs(std::move(one));
  }
  std::ranges::copy(offloader().lower_tightly(chosen.streamed, chosen.link), std::back_inserter(rungs));
  return search::undominated(std::move(rungs), chosen.link);
}

std::vector<search::Offloading> ProgramLadder::refine(const Slots& slots, int band) {
  constexpr int kParts = 2;  // side by side
  const Placing& chosen = placing(slots);
  std::vector<search::Offloading> rungs = starts_for(slots, band);
  const Bytes low = std::max(search::band_floor(band), rungs.back().peak_bytes);
  const Bytes width = std::min(search::band_floor(band + 1), rungs.front().peak_bytes) - low;
  if (!refines() || width <= 0) return rungs;
  std::vector<search::Priced> starts;
  starts.reserve(rungs.size());
  for (const search::Offloading& rung : rungs) starts.push_back({order(rung), rung});
  const double base_cost = first().cost;
  const auto least_cost = [&](Bytes height) { return least_cost_near(rungs, base_cost, band, height); };
  std::array<search::Refined, kParts> parts;
  cpu::parallel_for(kParts, 1, [&](int64_t i, int64_t /*one*/) {
    parts[i] = search::refine(lowering_->problem(), chosen.streamed, chosen.link, starts,
                              {low + width * i / kParts, low + width * (i + 1) / kParts, least_cost, seed_});
  });
  for (search::Refined& part : parts) {
    offloader().note_wanted_host_bytes(part.wanted_host_bytes);
    for (search::Priced& one : part.found) rungs.push_back(offloader().adopt(std::move(one.order), one.offloading));
  }
  return search::undominated(std::move(rungs), chosen.link);
}

std::vector<search::Offloading> ProgramLadder::starts_for(const Slots& slots, int band) {
  return rungs_on(slots,
                  {.tight = cost_within(rungs_on(slots, {}), search::band_floor(band + 1)) > least_tight_cost()});
}

const search::Rung& ProgramLadder::first() {
  if (first_) return *first_;
  if (recompute_) return first_.emplace(search::find_first_rung(lowering_->problem(), seed_));
  return first_.emplace(search::rung_of(lowering_->problem(), lowering_->graph_order()));
}

search::Offloader& ProgramLadder::offloader() {
  if (offloader_) return *offloader_;
  const search::Problem& problem = lowering_->problem();
  return offloader_.emplace(problem, recompute_ ? search::build_ladder(problem, first(), seed_) : std::vector{first()});
}

}  // namespace snug
