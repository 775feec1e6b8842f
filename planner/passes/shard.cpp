#include "snug/planner/passes/shard.h"

#include <algorithm>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/optimizer/on_shards.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/ops/optimizer/update.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

constexpr std::array kReaders{Phase::begin, Phase::piece, Phase::evaluate};

// By name, the parameters to divide, with the type in which every rank needs the whole.
using WholeTypes = std::map<std::string, DType>;

const State* state_of(Value value) {
  const Graph& graph = Graph::of(value);
  const int state = graph.info(value).state;
  return state < 0 ? nullptr : &graph.states()[state];
}

const State* parameter_of(Value value) {
  const State* state = state_of(value);
  return state && state->role == Role::parameter ? state : nullptr;
}

State copy_of(const State& parameter, DType dtype) {
  return {.role = Role::copy,
          .name = parameter.name,
          .type = {parameter.type.shape, dtype},
          .copied = {{parameter.name, 0}}};
}

// A smaller one would cost a collective of its own, and save next to nothing.
bool is_large(const State& state) { return state.type.bytes() > 16_KiB; }

WholeTypes choose_whole_types(std::span<const StepGraphs> variants) {
  WholeTypes types;
  for (const StepGraphs& step : variants) {
    for (const Phase phase : kReaders) {
      for (const Node& node : step.graphs[phase]->nodes()) {
        const DType read_as = node.op->traits().casts ? node.outputs[0].dtype() : DType::f32;
        for (const Value input : node.inputs) {
          const State* parameter = parameter_of(input);
          if (!parameter || !is_large(*parameter)) continue;
          DType& known = types.try_emplace(parameter->name, read_as).first->second;
          if (known != read_as) known = DType::f32;
        }
      }
    }
  }
  WholeTypes trained;
  for (const State& state : variants[0].graphs[Phase::update]->states()) {
    if (state.role == Role::gradient && is_large(state))
      trained[state.name] = types.try_emplace(state.name, DType::f32).first->second;
  }
  return trained;
}

void read_copies(Graph& graph, const WholeTypes& types) {
  rewrite(graph, [&](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const State* parameter = parameter_of(node.inputs[0]);
    const auto whole = parameter ? types.find(parameter->name) : types.end();
    if (whole == types.end() || whole->second == DType::f32) return {};
    return {graph.state(copy_of(*parameter, whole->second))};
  });
}

// Builds the update again, node by node, over divided states.
class ShardedUpdate {
 public:
  ShardedUpdate(const Graph& whole, const WholeTypes& types, int ranks)
      : types_(types), ranks_(ranks), values_(whole.value_count()) {
    for (const Node& node : whole.nodes()) {
      std::vector<Value> inputs(node.inputs.size());
      std::ranges::transform(node.inputs, inputs.begin(), [&](Value input) { return translate(input); });
      const std::vector<Value> outputs =
          made_by<MeasureGradients>(node.outputs[0]) ? measure(node, inputs) : add(node.op, inputs, node.scope);
      for (size_t i = 0; i < outputs.size(); ++i) values_[Graph::id(node.outputs[i])] = outputs[i];
    }
    for (const State& parameter : whole.states()) {
      if (parameter.role == Role::parameter && divided(parameter).shards.held == 1) refresh_copy(parameter);
    }
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();

 private:
  State divided(State state) const {
    constexpr int64_t kVectorElements = 32;  // kernels and NCCL want each shard to start at a whole vector
    // A running statistic stays whole, and so does its moving average.
    const bool of_parameter =
        state.role == Role::parameter || state.role == Role::gradient ||
        (state.role == Role::optimizer && types_.contains(state.name.substr(0, state.name.rfind('.'))));
    if (!is_large(state) || !of_parameter) return state;
    const bool own_only =
        state.role == Role::optimizer || (state.role == Role::parameter && types_.at(state.name) != DType::f32);
    state.shards = {round_up(ceil_div(state.type.elements(), ranks_), kVectorElements), own_only ? 1 : ranks_};
    return state;
  }

  Value translate(Value value) {
    const Value known = values_[Graph::id(value)];
    return known ? known : graph->state(divided(*state_of(value)));
  }

  static int64_t shard_within(Value value) {
    const State* state = state_of(value);
    return state && state->shards.held > 1 ? state->shards.elements : 0;
  }

  std::vector<Value> add(std::shared_ptr<const Op> op, const std::vector<Value>& inputs, const std::string& scope) {
    std::vector<int64_t> shards(inputs.size());
    std::ranges::transform(inputs, shards.begin(), shard_within);
    if (std::ranges::max(shards) > 0) op = std::make_shared<OnShards>(op, shards);
    return graph->add(op, inputs, scope);
  }

  // The norm of all gradients is that of the undivided ones together with each rank's norm of its shards. Every rank
  // gets the same numbers, and so reaches the same verdict.
  std::vector<Value> measure(const Node& node, std::vector<Value> inputs) {
    const auto rest = std::stable_partition(inputs.begin(), inputs.end(), shard_within);
    std::vector<Value> own(inputs.begin(), rest);
    own.insert(own.end(), inputs.end() - 2, inputs.end());
    const Value norm = add(std::make_shared<MeasureGradients>(0, true), own, "shards")[2];
    const Value norms = graph->state({.name = "norms of shards", .type = {{ranks_}}, .shards = {1, ranks_}});
    std::vector<Value> all = add(std::make_shared<Assign>(), {norms, norm}, "shards");
    all.insert(all.end(), rest, inputs.end());
    return graph->add(node.op, all, node.scope);
  }

  void refresh_copy(const State& parameter) {
    const State master = divided(parameter);
    State copy = copy_of(parameter, types_.at(parameter.name));
    copy.shards = {master.shards.elements, ranks_};
    const Value shard = emit_cast(graph->state(master), copy.type.dtype, parameter.name);
    add(std::make_shared<Assign>(), {graph->state(copy), shard}, parameter.name);
  }

  const WholeTypes& types_;
  int ranks_;
  std::vector<Value> values_;  // by the id in the undivided graph
};

}  // namespace

void shard_parameters(std::span<StepGraphs> variants, int ranks) {
  const WholeTypes types = choose_whole_types(variants);
  if (types.empty()) return;
  for (StepGraphs& step : variants) {
    for (const Phase phase : kReaders) read_copies(*step.graphs[phase], types);
    step.graphs[Phase::update] = ShardedUpdate(*step.graphs[Phase::update], types, ranks).graph;
  }
}

}  // namespace snug
