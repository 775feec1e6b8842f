#include "snug/ops/reduce/batch_sums.h"

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/optimizer/state_writes.h"

namespace snug {

namespace {

// x times or over the piece's share of the batch, which is exactly 1 unless the batch is split.
Value rescale(Value x, bool to_part, const std::string& name) {
  const Scalar part = leaf({.kind = Primitive::samples});
  const Scalar batch = leaf({.kind = Primitive::batch_samples});
  const Traits traits{.samples = to_part ? Samples::summed : Samples::none};
  return emit_formula({name, operand_at(0) * (to_part ? part / batch : batch / part), x.dtype(), traits}, {x});
}

}  // namespace

Origins origins_of(Value value) {
  const Graph& graph = Graph::of(value);
  Origins origins;
  std::vector<bool> seen(graph.value_count());
  for (std::vector<Value> open{value}; !open.empty();) {
    const Value next = open.back();
    open.pop_back();
    if (seen[Graph::id(next)]) continue;
    seen[Graph::id(next)] = true;
    if (const Node* node = graph.producer(next)) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    } else if (const int state = graph.info(next).state; state >= 0) {
      const Role role = graph.states()[state].role;
      origins.weights |= role == Role::parameter || role == Role::statistic;
      origins.batch |= role == Role::control || samples_of(next) == Samples::leading_axis;
    }
  }
  return origins;
}

Value whole(Value value, std::string_view reader) {
  Graph& graph = Graph::of(value);
  if (samples_of(value) != Samples::summed || graph.differentiating) return value;
  if (origins_of(value).weights) {
    return rescale(value, false, fmt::format("{} of a sum over samples", reader));
  }
  const Value total = graph.batch_total(value);
  if (graph.settings.input_role != Role::batch_inbox) return total;
  // The program that takes the totals sees the whole batch, and one total may need another. A rank sees only its share,
  // and must read the total from the state in which the ranks add theirs up.
  return graph.settings.ranks == 1 ? emit(Alias(Samples::none), {value}) : emit(Assign(), {total, value});
}

Value part_of(Value value) {
  if (samples_of(value) != Samples::none || Graph::of(value).differentiating) return value;
  return rescale(value, true, "micro_batch_share");
}

}  // namespace snug
