#include "snug/planner/passes/step_graphs.h"

#include <algorithm>
#include <map>
#include <set>

#include "snug/ops/optimizer/groups.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/planner/passes/piece_graphs.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/planner/passes/update_graph.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

std::set<std::string> names_used(std::span<Graph* const> graphs, Role role) {
  std::set<std::string> names;
  for (const Graph* graph : graphs) {
    for (const State& state : used_with_role(*graph, role)) names.insert(state.name);
  }
  return names;
}

// Only a few ops of these two traces matter, so they are copied out of a graph that is then dropped.
std::vector<BatchTotal> trace_totals(Graph& begin, const Request& request) {
  Graph whole;
  for (const bool training : {true, false}) {
    if (training && !request.optimizer) continue;
    whole.settings = {request.rank_batch(), request.precision(), training, true, Role::batch_inbox};
    whole.settings.ranks = request.ranks();
    request.model(whole.root());
  }
  std::vector<BatchTotal> totals = whole.batch_totals();
  std::vector<Value> sources(totals.size());
  std::ranges::transform(totals, sources.begin(), &BatchTotal::source);
  prune(whole, sources);

  begin.settings = whole.settings;
  for (const State& state : used_states(whole)) begin.state(state);
  std::map<int, Value> copies;
  const auto copy_of = [&](Value value) {
    return whole.producer(value) ? copies.at(Graph::id(value)) : begin.state(whole.states()[whole.info(value).state]);
  };
  for (Node node : whole.nodes()) {
    std::ranges::transform(node.inputs, node.inputs.begin(), copy_of);
    const std::vector<Value> outputs = begin.add(node.op, node.inputs, node.scope);
    for (size_t i = 0; i < outputs.size(); ++i) copies[Graph::id(node.outputs[i])] = outputs[i];
  }
  for (BatchTotal& total : totals) total.source = copy_of(total.source);
  return totals;
}

// Counts the losses' denominators over the whole batch, and starts the pending statistics from the committed ones.
void build_begin(const StepGraphs& step, std::span<Graph* const> readers) {
  Graph& graph = *step.graphs[Phase::begin];
  const Graph& piece = *step.graphs[Phase::piece];
  // With several ranks, tracing has already written each total, since the ranks add them up in their states.
  const std::set<std::string> wanted = names_used(readers, Role::control);
  for (const BatchTotal& total : step.totals) {
    if (wanted.contains(total.state.name) && step.ranks == 1) emit(Assign(), {graph.state(total.state), total.source});
  }
  copy_states(graph, used_with_role(piece, Role::pending_statistic), Role::statistic, Role::pending_statistic);
  prune(graph);
}

// Frees the inbox at once, so that the next piece can upload while this one runs.
void build_receive(Graph& graph, const Graph& begin, std::span<Graph* const> readers) {
  std::set<std::string> wanted = names_used(readers, Role::input);
  // An input that is only ever summed over the batch is still one of the model's.
  for (const State& input : used_with_role(begin, Role::batch_inbox)) wanted.insert(input.name);
  std::vector<State> inputs;
  for (const Graph* reader : readers) {
    for (const State& state : reader->states()) {
      if (state.role == Role::input && wanted.erase(state.name) > 0) inputs.push_back(state);
    }
  }
  copy_states(graph, inputs, Role::piece_inbox, Role::input);
}

}  // namespace

std::vector<int> used_state_numbers(const Graph& graph) {
  std::vector<bool> used(graph.states().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) {
      if (const int state = graph.info(input).state; state >= 0) used[state] = true;
    }
  }
  std::vector<int> numbers;
  for (int state = 0; state < std::ssize(used); ++state) {
    if (used[state]) numbers.push_back(state);
  }
  return numbers;
}

std::vector<State> used_states(const Graph& graph) {
  std::vector<State> states;
  for (const int state : used_state_numbers(graph)) states.push_back(graph.states()[state]);
  return states;
}

std::vector<State> used_with_role(const Graph& graph, Role role) {
  std::vector<State> states;
  for (const int state : used_state_numbers(graph)) {
    if (graph.states()[state].role == role) states.push_back(graph.states()[state]);
  }
  return states;
}

void append_as(Graph& graph, const std::vector<State>& states, Role role, std::vector<Value>& values,
               const std::string& suffix) {
  for (State state : states) {
    state.role = role;
    state.name += suffix;
    values.push_back(graph.state(state));
  }
}

void copy_states(Graph& graph, const std::vector<State>& states, Role from, Role to, Value skip) {
  if (states.empty()) return;
  std::vector<Value> inputs;
  append_as(graph, states, to, inputs);
  append_as(graph, states, from, inputs);
  if (skip) inputs.push_back(skip);
  emit_all(Assign(), inputs);
}

StepGraphs trace_step(const Model& variant, Request request, int64_t piece_samples) {
  request.model = variant;
  StepGraphs step{.ranks = request.ranks()};
  for (std::shared_ptr<Graph>& graph : step.graphs) graph = std::make_shared<Graph>();
  if (request.optimizer) {
    check_optimizer(*request.optimizer);
    const Forward training = trace_forward(request, piece_samples, true);
    step.graphs[Phase::piece] = training.graph;
    step.coupling = training.coupling;
  }
  const Forward evaluation = trace_forward(request, piece_samples, false);
  step.graphs[Phase::evaluate] = evaluation.graph;
  if (step.coupling.empty()) step.coupling = evaluation.coupling;
  step.totals = trace_totals(*step.graphs[Phase::begin], request);
  return step;
}

void complete_step(StepGraphs& step, const Request& request) {
  Graph& piece = *step.graphs[Phase::piece];
  const std::array readers{&piece, step.graphs[Phase::evaluate].get()};
  if (request.optimizer) build_update(*step.graphs[Phase::update], request, *request.optimizer, piece);
  build_begin(step, readers);
  build_receive(*step.graphs[Phase::receive], *step.graphs[Phase::begin], readers);
}

}  // namespace snug
