#include "snug/planner/passes/step_graphs.h"

#include <set>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/ops/optimizer/update.h"
#include "snug/planner/passes/piece_graphs.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

std::vector<State> used_with_role(const Graph& graph, Role role) {
  std::vector<State> states = used_states(graph);
  std::erase_if(states, [&](const State& state) { return state.role != role; });
  return states;
}

// Appends to `values` the states of these names, plus `suffix`, and types that have `role`.
void append_as(Graph& graph, const std::vector<State>& states, Role role, std::vector<Value>& values,
               const std::string& suffix = "") {
  for (State state : states) {
    state.role = role;
    state.name += suffix;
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

std::set<std::string> names_used(std::span<Graph* const> graphs, Role role) {
  std::set<std::string> names;
  for (const Graph* graph : graphs) {
    for (const State& state : used_with_role(*graph, role)) names.insert(state.name);
  }
  return names;
}

// Counts the losses' denominators over the whole batch, and starts the pending statistics from the committed ones.
void build_begin(Graph& graph, const Request& request, const Graph& piece, std::span<Graph* const> readers) {
  for (const bool training : {true, false}) {
    if (training && !request.optimizer) continue;
    graph.settings = {request.rank_batch(), request.precision(), training, true, Role::batch_inbox};
    graph.settings.ranks = request.ranks();
    request.model(graph.root());
  }
  // With several ranks, tracing has already written each total, since the ranks add them up in their states.
  const std::set<std::string> wanted = names_used(readers, Role::control);
  for (const BatchTotal& total : graph.batch_totals()) {
    if (wanted.contains(total.state.name) && request.ranks() == 1)
      emit(Assign(), {graph.state(total.state), total.source});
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

template <typename Settings>
std::vector<Pace> paces_of(const std::vector<State>& trained, const Settings& settings, const Graph& piece) {
  for (const ParameterGroup& group : settings.groups) {
    if (!has_parameter_under(piece, group.prefix)) {
      reject("the parameter group '{}' is empty: the model has no parameter under that name", group.prefix);
    }
  }
  std::vector<Pace> paces;
  for (const State& parameter : trained) {
    ParameterGroup best;
    for (const ParameterGroup& group : settings.groups) {
      if (is_under(parameter.name, group.prefix) && group.prefix.size() > best.prefix.size()) best = group;
    }
    paces.push_back({static_cast<float>(best.lr.value_or(settings.lr)),
                     static_cast<float>(best.weight_decay.value_or(settings.weight_decay))});
  }
  return paces;
}

template <typename Settings>
void build_update(Graph& graph, const Request& request, const Settings& settings, const Graph& piece) {
  const std::vector<State> trained = used_with_role(piece, Role::gradient);
  const auto counter = [&](const char* name) { return graph.state({.name = name, .type = {{}, DType::i64}}); };
  const Value loss = graph.state(loss_state());
  const Value scale = graph.state(loss_scale_state(request));

  std::vector<Value> results;
  append_as(graph, trained, Role::gradient, results);
  results.insert(results.end(), {loss, scale});
  const std::vector<Value> verdict = emit_all(MeasureGradients(settings.clip), results);
  const std::vector<Value> rates = emit_all(LearningRate({settings.lr, settings.schedule}), {counter(kUpdates)});
  const Value skip = verdict[1];

  const Update update(settings, paces_of(trained, settings, piece));
  std::vector<Value> operands;
  append_as(graph, trained, Role::parameter, operands);
  for (const std::string& suffix : update.moment_suffixes())
    append_as(graph, trained, Role::optimizer, operands, suffix);
  append_as(graph, trained, Role::gradient, operands);
  operands.insert(operands.end(), {counter(kUpdates), rates[0], verdict[0], skip});
  emit_all(update, operands);

  copy_states(graph, used_with_role(piece, Role::pending_statistic), Role::pending_statistic, Role::statistic, skip);
  const Value report = graph.state({.name = kStepReport, .type = {{sizeof(StepReport)}, DType::u8}});
  emit_all(FinishStep(request.precision() == DType::f16),
           {scale, counter(kGoodSteps), counter(kUpdates), report, loss, rates[1], skip});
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

StepGraphs empty_step(const Model& variant, int ranks) {
  StepGraphs step{.ranks = ranks, .model = variant};
  for (std::shared_ptr<Graph>& graph : step.graphs) graph = std::make_shared<Graph>();
  return step;
}

void trace_step(StepGraphs& step, Request request, int64_t piece_samples) {
  request.model = step.model;
  if (request.optimizer) {
    check_optimizer(*request.optimizer);
    const Forward training = trace_forward(request, piece_samples, true);
    step.graphs[Phase::piece] = training.graph;
    step.coupling = training.coupling;
  }
  const Forward evaluation = trace_forward(request, piece_samples, false);
  step.graphs[Phase::evaluate] = evaluation.graph;
  if (step.coupling.empty()) step.coupling = evaluation.coupling;
}

void complete_step(StepGraphs& step, Request request) {
  request.model = step.model;
  Graph& piece = *step.graphs[Phase::piece];
  const std::array readers{&piece, step.graphs[Phase::evaluate].get()};
  if (request.optimizer) {
    std::visit([&](const auto& settings) { build_update(*step.graphs[Phase::update], request, settings, piece); },
               *request.optimizer);
  }
  build_begin(*step.graphs[Phase::begin], request, piece, readers);
  build_receive(*step.graphs[Phase::receive], *step.graphs[Phase::begin], readers);
}

}  // namespace snug
