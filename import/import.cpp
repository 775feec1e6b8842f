#include "snug/import/import.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "snug/import/aten/table.h"
#include "snug/import/imported_graph.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug {
namespace {

// An op that fails at one line of the user's code is listed once, with the first of its modules.
std::string list_refusals(const std::vector<pt2::Refusal>& refusals) {
  std::vector<std::pair<const pt2::Refusal*, int>> kinds;
  for (const pt2::Refusal& refusal : refusals) {
    const auto same = std::ranges::find_if(kinds, [&](const auto& kind) {
      return kind.first->statement.op == refusal.statement.op && kind.first->statement.line == refusal.statement.line;
    });
    ++(same == kinds.end() ? kinds.emplace_back(&refusal, 0) : *same).second;
  }
  std::string text =
      kinds.size() == 1 ? "snug cannot run one of its ops" : fmt::format("snug cannot run {} of its ops", kinds.size());
  for (const auto& [refusal, count] : kinds) {
    const pt2::Statement& statement = refusal->statement;
    text +=
        fmt::format("\n  {} in {}{}: {}", statement.op, statement.scope.empty() ? "the top module" : statement.scope,
                    count > 1 ? fmt::format(" and {} more places", count - 1) : "", refusal->reason);
    if (!statement.line.empty()) text += "\n    " + statement.line;
  }
  return text;
}

using Trace = std::function<ModelResult(const Scope&, std::vector<pt2::Refusal>*)>;

Trace for_any_micro_batch(const pt2::ExportedShape& shape, const pt2::Package& package, const ImportOptions& options) {
  const auto training = std::make_shared<const pt2::ImportedGraph>(shape.training, package, options);
  const auto evaluation =
      shape.evaluation ? std::make_shared<const pt2::ImportedGraph>(*shape.evaluation, package, options) : training;
  return [=](const Scope& root, std::vector<pt2::Refusal>* refusals) {
    return root.training() ? training->trace(root, false, refusals)
                           : evaluation->trace(root, evaluation == training, refusals);
  };
}

// Where samples are mixed even the constants follow the size of the batch, so the passes run for each trace.
Trace for_a_whole_batch(const pt2::ExportedShape& shape, const pt2::Package& package, const ImportOptions& options) {
  return [=](const Scope& root, std::vector<pt2::Refusal>* refusals) {
    pt2::ExportedGraph graph = root.training() ? shape.training : shape.evaluation.value_or(shape.training);
    graph.program.resize_batch(Graph::of(root).settings.samples);
    return pt2::ImportedGraph(std::move(graph), package, options)
        .trace(root, !root.training() && !shape.evaluation, refusals);
  };
}

std::vector<pt2::Refusal> refusals_of(const Trace& trace) {
  std::vector<pt2::Refusal> refusals;
  for (const bool trains : {true, false}) {
    Graph trial({.samples = 2, .training = trains});
    if (refusals.empty()) trace(trial.root(), &refusals);
  }
  return refusals;
}

Model import_shape(const pt2::ExportedShape& shape, const pt2::Package& package, const ImportOptions& options) {
  const bool dynamic =
      shape.training.program.dynamic_batch && (!shape.evaluation || shape.evaluation->program.dynamic_batch);
  Trace trace = for_any_micro_batch(shape, package, options);
  std::vector<pt2::Refusal> refusals = refusals_of(trace);
  if (dynamic && std::ranges::any_of(refusals, &pt2::Refusal::mixes_samples)) {
    trace = for_a_whole_batch(shape, package, options);
    refusals = refusals_of(trace);
  }
  const char* advice =
      "\nIts batch is static. An export of two or more samples with Dim.DYNAMIC on axis 0 says where they are.";
  if (!refusals.empty()) throw InputError(list_refusals(refusals) + (dynamic ? "" : advice));
  return Model([=](const Scope& root) { return trace(root, nullptr); });
}

}  // namespace

Model import_model(const std::filesystem::path& path, const ImportOptions& options) {
  pt2::Package package = pt2::read_package(path);
  try {
    std::vector<Model> variants;
    variants.reserve(package.shapes.size());
    for (const pt2::ExportedShape& shape : std::exchange(package.shapes, {}))
      variants.push_back(import_shape(shape, package, options));
    return any_of(variants);
  } catch (const InputError& error) {
    reject("cannot import '{}': {}", package.file, error.what());
  }
}

std::vector<std::string> importable_ops() {
  std::vector<std::string> names;
  for (const auto& [name, rule] : pt2::aten_table().rules) names.push_back(name);
  for (const auto& [name, rule] : pt2::complex_table().rules) {
    if (!pt2::aten_table().rules.contains(name)) names.push_back(name);
  }
  names.insert(names.end(), {"histc", "_grouped_mm"});  // as parts of a mixture of experts
  return names;
}

}  // namespace snug
