#include "snug/import/aten/table.h"
#include "snug/import/file/package.h"
#include "snug/import/import.h"
#include "snug/import/passes/passes.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug {
namespace {

// The weight, its gradient, the rate, the decay and the step.
constexpr size_t kInputsBeforeStates = 5;

void apply_update_rule(const pt2::Program& program, pt2::Constants values, ParameterUpdate& update) {
  Graph& graph = Graph::of(update.weight);
  std::vector<Value> inputs{update.weight, update.gradient, update.lr, update.weight_decay, update.step};
  size_t place = 0;
  for (const pt2::Source& source : program.sources) {
    if (source.role != pt2::Source::Role::input) continue;
    const Shape& shape = program.values[source.value].shape;
    if (place >= kInputsBeforeStates)
      inputs.push_back(update.state(program.outputs[place - kInputsBeforeStates + 1].name, shape));
    values[source.value] = pt2::holding(inputs[place++], shape);
  }
  for (pt2::Statement statement : program.statements) {
    statement.scope = update.name;
    try {
      pt2::run_statement(program, statement, values, {&graph});
    } catch (const InputError& error) {
      reject("the optimizer's rule cannot run {}: {}\n  {}", statement.op, error.what(), statement.line);
    }
  }
  graph.default_scope.clear();
  const pt2::Tracing tracing(&graph);
  for (const pt2::NamedResult& output : program.outputs) {
    if (!values.contains(output.value)) reject("the optimizer's rule keeps a side result of an op");
    Value& target = &output == program.outputs.data() ? update.weight : update.states.at(output.name);
    target = pt2::shared_value(values.at(output.value));
  }
}

}  // namespace

std::function<void(ParameterUpdate&)> import_update_rule(const std::filesystem::path& path) {
  pt2::ExportedGraph exported = pt2::read_function(path);
  pt2::Program& program = exported.program;
  if (program.outputs.empty() ||
      program.sources.size() - exported.stored.size() != kInputsBeforeStates + program.outputs.size() - 1)
    reject("'{}' is no optimizer's rule: it does not give a result for the weight and each state", path.string());
  pt2::remove_writes(program);
  pt2::remove_dead_statements(program);
  pt2::Constants constants;
  for (const auto& [value, stored] : exported.stored)
    constants[value] = pt2::constant(stored.meta.shape, stored.numbers(), stored.meta.kind());
  pt2::fold_constants(program, constants);
  return [program, constants](ParameterUpdate& update) { apply_update_rule(program, constants, update); };
}

}  // namespace snug
