#include "snug/planner/passes/loop_group.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "snug/runtime/ir/loop_fusion.h"
#include "snug/runtime/ir/loop_op.h"

namespace snug {
namespace {

// All of a kernel's large operands are in memory at once, so more would raise the smallest budget.
constexpr int64_t kMostLargeOperands = 6;
constexpr size_t kMostInstructions = 192;
constexpr size_t kMostCheapInstructions = 96;
constexpr size_t kMostInputs = 128;

int64_t large_operands(const Loop& loop) {
  return std::ranges::count_if(loop.writes, [&](const Write& write) { return !loop.sums(write); }) +
         std::ranges::count_if(loop.reads, [&](const Read& read) { return loop.is_large(read); });
}

// Arithmetic for a few points of a large loop would be done at all of them.
bool is_sliver_of(const LoopGroup& maker, const Loop& loop) {
  constexpr int64_t kLeastPoints = 1 << 20;
  const auto computes = [](const Instruction& instruction) {
    return instruction.read < 0 && instruction.kind != Primitive::number && instruction.kind != Primitive::where;
  };
  const auto covers_little = [&](const Access& part) {
    int64_t points = 1;
    for (int axis = 0; axis < loop.rank(); ++axis) points *= part.end[axis] - part.first[axis];
    return part.input == Graph::id(maker.outputs[0]) && 64 * points < loop.points();
  };
  return loop.points() >= kLeastPoints && std::ranges::any_of(maker.loop.code, computes) &&
         std::ranges::any_of(loop.reads,
                             [&](const Read& read) { return std::ranges::any_of(read.parts, covers_little); });
}

void keep_read_inputs(LoopGroup& group) {
  std::map<int, Bytes> read = group.loop.bytes_by_input();
  std::vector<Value> inputs;
  for (const Value input : group.inputs) {
    if (read.erase(Graph::id(input)) > 0) inputs.push_back(input);
  }
  group.inputs = std::move(inputs);
}

std::optional<LoopGroup> joined(const LoopGroup& first, const LoopGroup& second, std::optional<Loop> loop) {
  if (!loop || loop->code.size() > kMostInstructions) return std::nullopt;
  if (large_operands(*loop) > std::max(kMostLargeOperands, large_operands(second.loop))) return std::nullopt;
  // An op that a user named says more than the arithmetic that follows it.
  LoopGroup group{std::move(*loop), second.inputs, second.outputs, first.names,
                  first.own_kernel ? first.scope : second.scope};
  group.inputs.insert(group.inputs.end(), first.inputs.begin(), first.inputs.end());
  keep_read_inputs(group);
  for (const std::string& name : second.names) {
    if (std::ranges::count(group.names, name) == 0) group.names.push_back(name);
  }
  // A kernel needs an input to take its place in the graph.
  return group.inputs.empty() || group.inputs.size() > kMostInputs ? std::nullopt : std::optional(std::move(group));
}

}  // namespace

std::optional<LoopGroup> LoopGroup::of(const Node& node) {
  const std::shared_ptr<const Loop> loop = node.op->loop(types_of(node.inputs));
  if (!loop) return std::nullopt;
  LoopGroup group{
      {}, node.inputs, node.outputs, {std::string(node.op->name())}, node.scope, node.op->traits().own_kernel};
  for (Value& input : group.inputs) input = Graph::of(input).storage(input);
  group.loop = renumbered(*loop, [&](int input) { return Graph::id(group.inputs[input]); });
  if (!group.own_kernel) keep_read_inputs(group);
  return group;
}

bool LoopGroup::is_cheap() const { return loop.code.size() <= kMostCheapInstructions; }

std::optional<LoopGroup> LoopGroup::with_inlined(const LoopGroup& maker) const {
  // Under a broadcast it would be worked out again for each point.
  constexpr size_t kMostRepeatedInstructions = 16;
  if (loop.points() > 2 * maker.loop.points() && maker.loop.code.size() > kMostRepeatedInstructions)
    return std::nullopt;
  if (is_sliver_of(maker, loop)) return std::nullopt;
  return joined(maker, *this, inline_input(loop, Graph::id(maker.outputs[0]), maker.loop));
}

std::optional<LoopGroup> LoopGroup::beside(const LoopGroup& later, Value shared) const {
  std::vector<int> made(outputs.size());
  std::ranges::transform(outputs, made.begin(), Graph::id);
  std::optional<LoopGroup> both = joined(*this, later, side_by_side(loop, made, later.loop, Graph::id(shared)));
  if (both) both->outputs.insert(both->outputs.begin(), outputs.begin(), outputs.end());
  return both;
}

void LoopGroup::drop_outputs(const std::function<bool(Value)>& unread) {
  for (auto output = static_cast<int>(outputs.size()); output-- > 0;) {
    if (!unread(outputs[output]) || outputs.size() == 1) continue;
    loop = without_write(loop, output);
    outputs.erase(outputs.begin() + output);
  }
  keep_read_inputs(*this);
}

Node LoopGroup::node() const {
  constexpr size_t kMostNames = 4;
  std::vector<std::string> shown = names;
  if (shown.size() > 1) std::erase(shown, "cast");
  if (shown.size() > kMostNames) {
    shown.erase(shown.begin() + kMostNames - 1, shown.end() - 1);
    shown.end()[-2] = "...";
  }
  const auto place = [&](int id) {
    return static_cast<int>(std::ranges::find(inputs, id, Graph::id) - inputs.begin());
  };
  return {std::make_shared<Fused>(fmt::format("{}", fmt::join(shown, "+")), renumbered(loop, place)), scope, inputs,
          outputs};
}

}  // namespace snug
