#include "snug/planner/passes/update_graph.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "snug/ops/dense.h"
#include "snug/ops/optimizer/custom_update.h"
#include "snug/ops/optimizer/eight_bit.h"
#include "snug/ops/optimizer/loss_scale.h"
#include "snug/planner/passes/piece_graphs.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/planner/passes/step_graphs.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

std::vector<std::string> names_with_role(const std::vector<State>& states, Role role) {
  std::vector<std::string> names;
  for (const State& state : states) {
    if (state.role == role) names.push_back(state.name);
  }
  return names;
}

State paces_state(const PaceTable& table) {
  const std::vector<Pace> rows = table.rows();
  std::vector<float> values(rows.size() * sizeof(Pace) / sizeof(values[0]));
  std::memcpy(values.data(), rows.data(), rows.size() * sizeof(Pace));
  return {.name = kPaces, .type = {{std::ssize(values)}}, .init = Init::values(values)};
}

std::vector<int> rows_of(const std::vector<State>& parameters, const PaceTable& table) {
  std::vector<int> rows(parameters.size());
  std::ranges::transform(parameters, rows.begin(), [&](const State& state) { return table.row_of(state.name); });
  return rows;
}

// The places in the 16-bit copies that the update has yet to write.
class StaleCopies {
 public:
  StaleCopies(Graph& graph, const Graph& piece) : graph_(graph), copies_(used_with_role(piece, Role::copy)) {
    for (size_t i = 0; i < copies_.size(); ++i) {
      for (const auto& [parameter, first] : copies_[i].copied)
        places_.emplace(parameter, AssignNarrowed::Place{i, first});
    }
  }

  /// Takes one place of each parameter that still has any, for an op that writes the copies which this appends to
  /// `operands`.
  std::vector<std::optional<AssignNarrowed::Place>> take(const std::vector<State>& parameters,
                                                         std::vector<Value>& operands) {
    std::vector<std::optional<AssignNarrowed::Place>> taken(parameters.size());
    std::map<size_t, size_t> numbers;  // among the op's copies, by that among all
    for (size_t i = 0; i < parameters.size(); ++i) {
      const auto stale = places_.extract(parameters[i].name);
      if (!stale) continue;
      const auto [number, fresh] = numbers.try_emplace(stale.mapped().state, numbers.size());
      if (fresh) operands.push_back(graph_.state(copies_[number->first]));
      taken[i] = {number->second, stale.mapped().first};
    }
    return taken;
  }

  void write_the_rest(const std::vector<State>& trained) {
    std::vector<State> sources;
    for (const State& parameter : trained) sources.insert(sources.end(), places_.count(parameter.name), parameter);
    if (sources.empty()) return;
    std::vector<Value> operands;
    std::vector<AssignNarrowed::Place> places;
    for (const auto& place : take(sources, operands)) places.push_back(place.value());
    append_as(graph_, sources, Role::parameter, operands);
    emit_all(AssignNarrowed(places), operands, "weights");
  }

 private:
  Graph& graph_;
  std::vector<State> copies_;
  std::multimap<std::string, AssignNarrowed::Place> places_;  // by parameter
};

void update_in_eight_bits(Graph& graph, const std::vector<State>& trained, const PaceTable& table,
                          const std::vector<Value>& scalars) {
  if (trained.empty()) return;
  std::vector<Value> operands;
  append_as(graph, trained, Role::parameter, operands);
  for (size_t kind = 0; kind < 3; ++kind) {
    for (const State& parameter : trained) {
      const auto [suffix, type] = EightBitUpdate::states_for(parameter.type)[kind];
      operands.push_back(graph.state({.role = Role::optimizer, .name = parameter.name + suffix, .type = type}));
    }
  }
  append_as(graph, trained, Role::gradient, operands);
  operands.insert(operands.end(), scalars.begin(), scalars.end());
  emit_all(EightBitUpdate(rows_of(trained, table)), operands);
}

void update_built_in(Graph& graph, const Optimizer& optimizer, std::vector<State> trained, const PaceTable& table,
                     const std::vector<Value>& scalars, StaleCopies& copies) {
  if (const auto* adam = std::get_if<AdamW>(&optimizer); adam && adam->eight_bit) {
    const auto large = std::stable_partition(trained.begin(), trained.end(), [](const State& state) {
      return state.type.elements() < EightBitUpdate::kLeastElements;
    });
    update_in_eight_bits(graph, {large, trained.end()}, table, scalars);
    trained.erase(large, trained.end());
  }
  if (trained.empty()) return;
  Update update(optimizer, rows_of(trained, table));
  std::vector<Value> operands;
  append_as(graph, trained, Role::parameter, operands);
  for (const std::string& suffix : update.moment_suffixes())
    append_as(graph, trained, Role::optimizer, operands, suffix);
  update.copies = copies.take(trained, operands);
  append_as(graph, trained, Role::gradient, operands);
  operands.insert(operands.end(), scalars.begin(), scalars.end());
  emit_all(update, operands);
}

// Running statistics are averaged too, as in timm.
void average_weights(Graph& graph, double decay, const std::vector<State>& trained, std::vector<State> statistics,
                     Value updates, Value skip) {
  if (!(decay >= 0 && decay < 1)) reject("the moving average's decay must be at least 0 and below 1, not {}", decay);
  if (decay == 0) return;
  std::erase_if(statistics, [](const State& state) { return !state.type.is_float(); });
  std::vector<Value> operands;
  append_as(graph, trained, Role::optimizer, operands, std::string(kAverageSuffix));
  append_as(graph, statistics, Role::optimizer, operands, std::string(kAverageSuffix));
  append_as(graph, trained, Role::parameter, operands);
  append_as(graph, statistics, Role::statistic, operands);
  operands.insert(operands.end(), {updates, skip});
  emit_all(Average(decay), operands);
}

// In the order of their names.
std::vector<Value> loss_parts(Graph& graph, const Graph& piece) {
  std::vector<std::string> names = names_with_role(used_states(piece), Role::control);
  std::ranges::sort(names);
  std::vector<Value> parts;
  for (const std::string& name : names) {
    if (name.starts_with(kLossPart)) parts.push_back(reshape(graph.state({.name = name}), {1}));
  }
  return parts;
}

}  // namespace

void build_update(Graph& graph, const Request& request, const Optimizer& optimizer, const Graph& piece) {
  if (request.ranks() > 1 && request.options.shard == Shard::always && !is_elementwise(optimizer))
    reject("{}: ranks cannot divide its state; plan without sharding", name_of(optimizer));
  const std::vector<State> trained = used_with_role(piece, Role::gradient);
  const PaceTable table(optimizer, names_with_role(trained, Role::gradient));
  table.check_against(names_with_role(piece.states(), Role::parameter));
  const auto [clip, schedule] =
      std::visit([](const auto& own) { return std::pair(own.clip, own.schedule); }, optimizer);
  const auto counter = [&](const char* name) { return graph.state({.name = name, .type = {{}, DType::i64}}); };
  const Value loss = graph.state(loss_state());
  const Value scale = graph.state(loss_scale_state(request));
  const Value paces = graph.state(paces_state(table));

  std::vector<Value> results;
  append_as(graph, trained, Role::gradient, results);
  results.insert(results.end(), {loss, scale});
  const std::vector<Value> verdict = emit_all(MeasureGradients(clip, true), results);
  const Value updates = counter(kUpdates);
  const std::vector<Value> progress = emit_all(LearningRate({schedule}), {updates});
  const Value share = progress[0];
  const Value factor = verdict[0];
  const Value skip = verdict[1];

  StaleCopies copies(graph, piece);
  if (const auto* custom = std::get_if<CustomOptimizer>(&optimizer)) {
    for (const State& parameter : trained)
      emit_custom_update(*custom, parameter, table.row_of(parameter.name), {paces, progress[1], share, factor, skip});
  } else {
    update_built_in(graph, optimizer, trained, table, {paces, updates, share, factor, skip}, copies);
  }
  copies.write_the_rest(trained);
  const std::vector<State> statistics = used_with_role(piece, Role::pending_statistic);
  copy_states(graph, statistics, Role::pending_statistic, Role::statistic, skip);
  average_weights(graph, request.options.ema, trained, statistics, updates, skip);

  const std::vector<Value> parts = loss_parts(graph, piece);
  const auto report_bytes = static_cast<Bytes>(sizeof(StepReport) + parts.size() * sizeof(float));
  const Value report = graph.state({.name = kStepReport, .type = {{report_bytes}, DType::u8}});
  std::vector operands{scale, counter(kGoodSteps), updates, report, loss, paces, share, skip, verdict[2]};
  if (!parts.empty()) operands.push_back(concat(parts, 0));
  emit_all(FinishStep(request.precision() == DType::f16), operands);
  prune(graph);
}

}  // namespace snug
