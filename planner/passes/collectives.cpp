#include "snug/planner/passes/collectives.h"

#include <algorithm>

#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/cost_model.h"

namespace snug {
namespace {

using Kind = Collective::Kind;

// Large enough to fill a link, and small enough that most are done before the backward pass is.
constexpr Bytes kBucketBytes = 16_MiB;

// What the ranks owe each other once a program has written `value` to its slot for the last time.
std::optional<Kind> kind_for(Phase phase, const Slot& slot, Value value) {
  if (phase == Phase::update) return slot.shards.held > 1 ? std::optional(Kind::all_gather) : std::nullopt;
  switch (slot.role) {
    case Role::gradient: return slot.shards.held > 0 ? Kind::reduce_scatter : Kind::all_reduce;
    case Role::control: return Kind::all_reduce;  // the loss, and its denominators
    case Role::output: return made_by<Accumulate>(value) ? std::optional(Kind::all_reduce) : std::nullopt;
    case Role::pending_statistic: return phase == Phase::piece ? std::optional(Kind::broadcast) : std::nullopt;
    default: return std::nullopt;
  }
}

struct Bucket {
  Kind kind = Kind::all_reduce;
  std::vector<const Slot*> slots;
  Bytes bytes = 0;
  int after = 0;
  int before = 0;
};

// Neighbours travel as one, with the padding between them, unless that is a guard or they are divided.
std::vector<Region> parts_of(Bucket bucket, bool guarded) {
  std::ranges::sort(bucket.slots);
  const bool merges = !guarded && (bucket.kind == Kind::all_reduce || bucket.kind == Kind::broadcast);
  std::vector<Region> parts;
  for (size_t i = 0; i < bucket.slots.size(); ++i) {
    const Region region = bucket.slots[i]->region();
    if (!merges || i == 0 || bucket.slots[i - 1] + 1 != bucket.slots[i]) parts.push_back(region);
    parts.back().bytes = region.end() - parts.back().offset;
  }
  return parts;
}

}  // namespace

std::vector<Collective> place_collectives(Phase phase, const Graph& graph, std::span<const int> nodes,
                                          std::span<const Slot> slots, const Request& request) {
  if (request.ranks() == 1) return {};
  const int end = static_cast<int>(nodes.size());
  std::vector<Value> last_written(graph.states().size());
  for (const Node& node : graph.nodes()) {
    for (const Value output : node.outputs) {
      if (node.op->traits().writes_state) last_written[graph.info(output).state] = output;
    }
  }
  std::vector<int> written_at(graph.value_count());
  std::vector<int> read_at(graph.value_count(), end);
  for (int launch = end; launch-- > 0;) {
    for (const Value output : graph.nodes()[nodes[launch]].outputs) written_at[Graph::id(output)] = launch;
    for (const Value input : graph.nodes()[nodes[launch]].inputs) read_at[Graph::id(graph.storage(input))] = launch;
  }
  std::erase_if(last_written, [](Value value) { return !value; });
  std::ranges::sort(last_written, {}, Graph::id);
  std::ranges::stable_sort(last_written, {}, [&](Value value) { return graph.info(value).producer; });

  std::vector<Bucket> buckets;
  for (const Value value : last_written) {
    const State& state = graph.states()[graph.info(value).state];
    const Slot& slot =
        *std::ranges::find_if(slots, [&](const Slot& s) { return s.role == state.role && s.name == state.name; });
    const std::optional<Kind> kind = kind_for(phase, slot, value);
    if (!kind) continue;
    // One that this program goes on to read travels alone.
    const int before = read_at[Graph::id(value)];
    auto open = std::ranges::find_if(buckets, [&](const Bucket& bucket) {
      return bucket.kind == kind && bucket.bytes < kBucketBytes && bucket.before == end && before == end;
    });
    Bucket& bucket = open != buckets.end() ? *open : buckets.emplace_back(Bucket{.kind = *kind, .before = before});
    bucket.slots.push_back(&slot);
    bucket.bytes += slot.held_bytes();
    bucket.after = std::max(bucket.after, written_at[Graph::id(value)]);
  }
  std::ranges::stable_sort(buckets, {}, &Bucket::after);
  std::vector<Collective> collectives;
  collectives.reserve(buckets.size());
  for (const Bucket& bucket : buckets)
    collectives.push_back({bucket.kind, parts_of(bucket, request.options.check), bucket.after, bucket.before});
  return collectives;
}

double exposed_seconds(Phase phase, const Graph& graph, std::span<const Slot> slots, const Request& request) {
  std::vector<int> nodes;
  for (int node = 0; node < std::ssize(graph.nodes()); ++node) {
    if (!graph.nodes()[node].op->traits().view) nodes.push_back(node);
  }
  const std::vector<Collective> collectives = place_collectives(phase, graph, nodes, slots, request);
  double exposed = 0;
  double backlog = 0;  // of the link
  for (int launch = 0; launch < std::ssize(nodes) && !collectives.empty(); ++launch) {
    backlog = std::max(0.0, backlog - estimate_seconds(graph.nodes()[nodes[launch]], request.device));
    for (const Collective& collective : collectives) {
      if (collective.after == launch) backlog += collective_seconds(collective, request.ranks(), request.link_rate());
    }
    if (std::ranges::count(collectives, launch + 1, &Collective::before) > 0) exposed += std::exchange(backlog, 0);
  }
  return exposed;
}

}  // namespace snug
