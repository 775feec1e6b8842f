#include <algorithm>

#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/verify/verify.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

using Kind = Collective::Kind;

bool holds(const Region& region, Bytes offset) { return offset >= region.offset && offset < region.end(); }

// An operand that is a state starts where its slot does.
bool touches(const std::vector<Bytes>& operands, const Collective& collective) {
  return std::ranges::any_of(collective.parts, [&](const Region& part) {
    return std::ranges::any_of(operands, [&](Bytes offset) { return holds(part, offset); });
  });
}

void check_timing(const Program& program, const Collective& collective) {
  if (collective.after < 0 || collective.before <= collective.after || collective.before > std::ssize(program.launches))
    fail("invalid plan: a collective does not start and end inside its program");
  for (int i = collective.after + 1; i < std::ssize(program.launches); ++i) {
    const Launch& launch = program.launches[i];
    if (touches(launch.outputs, collective) || (i < collective.before && touches(launch.inputs, collective)))
      fail("invalid plan: {} touches a state that ranks exchange", program.graph->nodes()[launch.node].label());
  }
}

// The kinds of the collectives that carry each slot.
std::vector<std::vector<Kind>> carriers(const StepPlan& plan, const Program& program) {
  std::vector<std::vector<Kind>> kinds(plan.slots.size());
  for (const Collective& collective : program.collectives) {
    check_timing(program, collective);
    const bool divides = collective.kind == Kind::reduce_scatter || collective.kind == Kind::all_gather;
    const bool sums = collective.kind == Kind::reduce_scatter || collective.kind == Kind::all_reduce;
    for (const Region& part : collective.parts) {
      const auto first = std::ranges::find(plan.slots, part.offset, &Slot::offset);
      const auto last = std::ranges::find(plan.slots, part.end(), [](const Slot& slot) { return slot.region().end(); });
      if (last == plan.slots.end() || first > last || part.offset >= kHostBase || (divides && first != last))
        fail("invalid plan: a collective's part is not made of whole slots");
      for (auto slot = first; slot <= last; ++slot) {
        if ((sums && slot->type.dtype != DType::f32) || slot->shards.held != (divides ? plan.ranks : 0))
          fail("invalid plan: {} does not suit its collective", slot->name);
        kinds[slot - plan.slots.begin()].push_back(collective.kind);
      }
    }
  }
  return kinds;
}

// The value that the program leaves in the slot, if it writes any.
Value last_written(const Program& program, const Slot& slot) {
  Value value;
  for (const Launch& launch : program.launches) {
    const auto output = std::ranges::find(launch.outputs, slot.offset);
    if (output != launch.outputs.end())
      value = program.graph->nodes()[launch.node].outputs[output - launch.outputs.begin()];
  }
  return value;
}

// Whether the ranks would drift apart unless they exchanged a slot that this program leaves `value` in.
bool must_travel(Phase phase, const Slot& slot, Value value) {
  if (phase == Phase::update) return slot.shards.held > 1;
  if (slot.role == Role::output) return made_by<Accumulate>(value) != nullptr;
  return slot.role == Role::gradient || slot.role == Role::control ||
         (slot.role == Role::pending_statistic && phase == Phase::piece);
}

Kind due_kind(Phase phase, const Slot& slot) {
  if (phase == Phase::update) return Kind::all_gather;
  if (slot.role == Role::pending_statistic) return Kind::broadcast;
  return slot.shards.held > 0 ? Kind::reduce_scatter : Kind::all_reduce;
}

}  // namespace

void verify_collectives(const StepPlan& plan) {
  for (const Phase phase : kPhases) {
    const Program& program = plan.programs[phase];
    if (plan.ranks == 1 && program.collectives.empty()) continue;
    const std::vector<std::vector<Kind>> kinds = carriers(plan, program);
    for (size_t i = 0; i < plan.slots.size(); ++i) {
      const Slot& slot = plan.slots[i];
      const Value written = last_written(program, slot);
      if (kinds[i].size() != (written && must_travel(phase, slot, written) ? 1U : 0U))
        fail("invalid plan: ranks exchange {} {} times", slot.name, kinds[i].size());
      if (!kinds[i].empty() && kinds[i][0] != due_kind(phase, slot))
        fail("invalid plan: ranks exchange {} in the wrong way", slot.name);
    }
  }
}

}  // namespace snug
