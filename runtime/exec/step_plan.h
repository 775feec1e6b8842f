#pragma once

#include <array>
#include <memory>
#include <vector>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

/// Every buffer starts at a multiple of this, which is what cuBLAS asks of a workspace.
inline constexpr Bytes kAlignment = 256;

/// Offsets from here on lie in the plan's pinned host memory, and those below in its arena.
inline constexpr Bytes kHostBase = Bytes{1} << 60;

struct Region {
  Bytes offset = 0;
  Bytes bytes = 0;

  Bytes end() const { return offset + bytes; }
};

/// A state at its place in the arena.
struct Slot : State {
  Bytes offset = 0;

  Region region() const { return {offset, held_bytes()}; }
};

/// One run of a node, with each operand's offset in the arena.
struct Launch {
  int node = 0;
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
  Region workspace;
  std::vector<Region> retired;  // buffers that are dead afterwards
};

/// A copy between the arena and the host that runs beside launches. It starts before the launch `first`, and is done
/// after `last`, before that one's buffers retire. With `last` before `first`, it runs between the two.
struct Transfer {
  Value value;
  Bytes from = 0;
  Bytes to = 0;
  int first = 0;
  int last = 0;

  bool to_host() const { return to >= kHostBase; }
};

/// An exchange of slots among all ranks, in place, that runs beside launches. It starts after the launch `after`, and
/// is done before the launch `before`, or the program's end. Of a step's pieces only the last makes it.
struct Collective {
  enum class Kind : uint8_t {
    all_reduce,      // every rank gets the FP32 sum
    reduce_scatter,  // each gets that of its own shard
    all_gather,      // each gets the others' shards
    broadcast,       // each gets rank 0's
  };

  Kind kind = Kind::all_reduce;
  std::vector<Region> parts;
  int after = 0;
  int before = 0;
};

struct Program {
  std::shared_ptr<const Graph> graph;
  std::vector<Launch> launches;
  std::vector<Transfer> transfers;      // those of one direction run in this order
  std::vector<Collective> collectives;  // in the order in which they start and run
};

/// A training step is begin, then receive and piece for each micro-batch, then update. Evaluation takes piece's place.
enum class Phase : uint8_t { begin, receive, piece, update, evaluate };
inline constexpr std::array kPhases{Phase::begin, Phase::receive, Phase::piece, Phase::update, Phase::evaluate};

template <typename T>
struct ByPhase : std::array<T, kPhases.size()> {
  T& operator[](Phase phase) { return this->at(static_cast<size_t>(phase)); }
  const T& operator[](Phase phase) const { return this->at(static_cast<size_t>(phase)); }
};

/// Plain data: programs over one arena. Slots come first in it, grouped by role; the programs share the rest.
struct StepPlan {
  std::vector<Slot> slots;
  ByPhase<Program> programs;
  Bytes arena_bytes = 0;
  Bytes host_bytes = 0;
  int64_t batch = 0;
  int64_t piece_samples = 0;
  /// Whether at least kAlignment unused bytes lie before and after every buffer, for the checking mode.
  bool guarded = false;
  int ranks = 1;

  /// The most samples of a batch that one rank takes.
  int64_t rank_batch() const { return ceil_div(batch, ranks); }
  const Slot* find(Role role, std::string_view name) const;
  std::vector<const Slot*> slots_of(Role role) const;
  /// Where the slots in the arena end.
  Bytes states_end() const;
};

/// The sizes of the fewest pieces of at most `limit` samples, as equal as they can be: 9 by 4 is 3 + 3 + 3.
std::vector<int64_t> split_batch(int64_t samples, int64_t limit);

}  // namespace snug
