#include "snug/planner/rewrites/step_graphs.h"

#include <set>

#include "snug/ops/loss_scale.h"
#include "snug/ops/sgd.h"
#include "snug/ops/state_writes.h"
#include "snug/planner/rewrites/piece_graphs.h"
#include "snug/planner/rewrites/rewrites.h"
#include "snug/planner/rewriting.h"

namespace snug {
namespace {

std::vector<State> used_with_role(const Graph& graph, Role role) {
  std::vector<State> states = used_states(graph);
  std::erase_if(states, [&](const State& state) { return state.role != role; });
  return states;
}

// Appends to `values` the states of these names and types that have `role`.
void append_as(Graph& graph, const std::vector<State>& states, Role role, std::vector<Value>& values) {
  for (State state : states) {
    state.role = role;
    values.push_back(graph.state(state));
  }
}

void copy_states(Graph& graph, const std::vector<State>& states, Role from, Role to, Value skip = {}) {
  if (states.empty()) return;
  std::vector<Value> inputs;
  append_as(graph, states, to, inputs);
  append_as(graph, states, from, inputs);
  if (skip) inputs.push_back(skip);
  emit_all(Assign(), inputs);
}

// Counts the losses' denominators over the whole batch, and starts the pending statistics from the committed ones.
void build_begin(Graph& graph, const Request& request, const Graph& piece) {
  for (const bool training : {true, false}) {
    if (training && !request.optimizer) continue;
    graph.settings = {request.options.batch, request.precision(), training, true, Role::batch_inbox};
    request.model(graph.root());
  }
  for (const BatchTotal& total : graph.batch_totals()) emit(Assign(), {graph.state(total.state), total.source});
  copy_states(graph, used_with_role(piece, Role::pending_statistic), Role::statistic, Role::pending_statistic);
  prune(graph);
}

// Frees the inbox at once, so that the next piece can upload while this one runs.
void build_receive(Graph& graph, std::span<Graph* const> readers) {
  std::vector<State> inputs;
  std::set<std::string> seen;
  for (const Graph* reader : readers) {
    for (const State& input : used_with_role(*reader, Role::input)) {
      if (seen.insert(input.name).second) inputs.push_back(input);
    }
  }
  copy_states(graph, inputs, Role::piece_inbox, Role::input);
}

void build_update(Graph& graph, const Request& request, const Graph& piece) {
  const SgdUpdate sgd(std::get<Sgd>(*request.optimizer));
  const std::vector<State> trained = used_with_role(piece, Role::gradient);
  const auto counter = [&](const char* name) { return graph.state({.name = name, .type = {{}, DType::i64}}); };
  const Value loss = graph.state(loss_state());
  const Value scale = graph.state(loss_scale_state(request));

  std::vector<Value> results{loss};
  append_as(graph, trained, Role::gradient, results);
  const Value skip = emit(FindOverflow(), results);
  const Value rate = emit(LearningRate(std::get<Sgd>(*request.optimizer)), {counter("updates")});

  std::vector<Value> operands;
  append_as(graph, trained, Role::parameter, operands);
  if (sgd.has_velocity()) append_as(graph, trained, Role::optimizer, operands);
  append_as(graph, trained, Role::gradient, operands);
  operands.insert(operands.end(), {rate, scale, skip});
  emit_all(sgd, operands);

  copy_states(graph, used_with_role(piece, Role::pending_statistic), Role::pending_statistic, Role::statistic, skip);
  const Value report = graph.state({.name = kStepReport, .type = {{sizeof(StepReport)}, DType::u8}});
  emit_all(FinishStep(request.precision() == DType::f16),
           {scale, counter("good steps"), counter("updates"), report, loss, rate, skip});
}

}  // namespace

std::vector<State> used_states(const Graph& graph) {
  std::set<int> used;
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) used.insert(graph.info(input).state);
  }
  std::vector<State> states;
  for (const int index : used) {
    if (index >= 0) states.push_back(graph.states()[index]);
  }
  return states;
}

StepGraphs build_step_graphs(const Request& request, int64_t piece_samples) {
  StepGraphs step;
  for (std::shared_ptr<Graph>& graph : step.graphs) graph = std::make_shared<Graph>();
  if (request.optimizer) {
    const Forward training = trace_forward(request, piece_samples, true);
    step.graphs[Phase::piece] = training.graph;
    step.coupling = training.coupling;
  }
  const Forward evaluation = trace_forward(request, piece_samples, false);
  step.graphs[Phase::evaluate] = evaluation.graph;
  if (step.coupling.empty()) step.coupling = evaluation.coupling;

  Graph& piece = *step.graphs[Phase::piece];
  const std::array readers{&piece, evaluation.graph.get()};
  narrow_inputs(readers);
  if (request.optimizer) {
    append_backward(piece, request);
    build_update(*step.graphs[Phase::update], request, piece);
  }
  build_begin(*step.graphs[Phase::begin], request, piece);
  build_receive(*step.graphs[Phase::receive], readers);
  return step;
}

}  // namespace snug
