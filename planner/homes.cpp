#include "snug/planner/homes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <tuple>
#include <unordered_set>

namespace snug {
namespace {

constexpr Bytes kSmallestShare = 4096;  // of all states; a smaller one is not worth copies of its own
constexpr Bytes kStepsToAll = 4;

/// By rising traffic on the link for each byte that it frees.
enum class Use : uint8_t { update_only, rarely_read, read, read_and_updated, summed };

struct Mover {
  size_t slot;
  Use use;
  Bytes bytes;
  double turn;
};

std::vector<Mover> list_movers(const Slots& resident, const Variants& variants, const Request& request) {
  std::vector<bool> fetched(resident.size());
  for (const Variant& variant : variants) {
    for (const search::Task& task : variant.searched().problem().tasks) {
      for (const search::StateUse& use : task.states)
        fetched[resident.index_of(variant.searched().graph(), use.state)] = true;
    }
  }
  std::unordered_set<std::string_view> trained;
  for (size_t i = 0; i < resident.size(); ++i) {
    if (resident[i].role == Role::gradient) trained.insert(resident[i].name);
  }

  std::vector<Mover> movers;
  for (size_t i = 0; i < resident.size(); ++i) {
    const State& slot = resident[i];
    const auto add = [&](Use use) {
      // The golden ratio spreads any first part of a kind evenly over the layers, and with it the link's load.
      const double turn = std::fmod(static_cast<double>(i) * std::numbers::phi, 1.0);
      movers.push_back({i, use, padded_bytes(slot.held_bytes(), request.options.check), turn});
    };
    const bool weight = slot.role == Role::parameter || slot.role == Role::constant || slot.role == Role::copy;
    const bool updated = slot.role == Role::parameter && trained.contains(slot.name);
    // Ranks exchange gradients and shards in the arena.
    const bool exchanged = request.ranks() > 1 && (slot.role == Role::gradient || slot.shards.held > 1);
    if (slot.role == Role::optimizer) {
      add(Use::update_only);
    } else if (exchanged || slot.held_bytes() < resident.end() / kSmallestShare) {
      continue;
    } else if (weight) {
      add(!fetched[i] ? Use::rarely_read : updated ? Use::read_and_updated : Use::read);
    } else if (slot.role == Role::gradient) {
      add(Use::summed);
    }
  }
  std::ranges::sort(movers, {}, [](const Mover& mover) { return std::tuple(mover.use, mover.turn, mover.slot); });
  return movers;
}

// Large outputs, which a training step hardly ever writes, and then the inputs that strips read a part at a time. Each
// inbox is one region, so its slots move together.
std::array<std::vector<size_t>, 2> list_data(const Slots& resident, const Request& request) {
  std::array<std::vector<size_t>, 2> groups;
  const Bytes large = request.options.tile_bytes / 4;
  for (size_t i = 0; i < resident.size(); ++i) {
    const State& slot = resident[i];
    if (slot.role == Role::output) {
      if (slot.per_sample && large > 0 && slot.held_bytes() >= large) groups[0].push_back(i);
    } else if (is_data(slot.role) && request.in_strips() && (slot.role != Role::input || slot.name != kPieceInfo)) {
      groups[1].push_back(i);
    }
  }
  return groups;
}

}  // namespace

std::vector<Slots> list_homes(const Slots& resident, const Variants& variants, const Request& request) {
  std::vector<Slots> homes{resident};
  if (!request.may_offload()) return homes;
  const std::vector<Mover> movers = list_movers(resident, variants, request);
  const Bytes step = resident.end() / kStepsToAll;
  const Bytes limit = request.host_limit() - (resident.host_end() - kHostBase);
  std::vector<size_t> moved;
  for (std::vector<size_t> group : list_data(resident, request)) {
    group.insert(group.end(), moved.begin(), moved.end());
    if (group.size() == moved.size()) continue;
    Slots home = resident.with_on_host(group);
    if (home.host_bytes() > limit) continue;
    moved = group;
    homes.push_back(std::move(home));
  }
  Bytes bytes = homes.back().host_bytes();
  for (size_t i = 0; i < movers.size() && bytes + movers[i].bytes <= limit; ++i) {
    moved.push_back(movers[i].slot);
    bytes += movers[i].bytes;
    const Bytes gain = bytes - homes.back().host_bytes();
    const bool last = i + 1 == movers.size() || bytes + movers[i + 1].bytes > limit;
    if (last || gain >= step || (movers[i + 1].use != movers[i].use && gain >= step / 4))
      homes.push_back(resident.with_on_host(moved));
  }
  return homes;
}

}  // namespace snug
