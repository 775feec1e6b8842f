#include "snug/import/imported_graph.h"

#include <algorithm>
#include <set>

#include "snug/import/aten/table.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

DType dtype_of(const Meta& meta) {
  if (meta.kind() == Kind::real) return DType::f32;
  return meta.type == ScalarType::boolean || meta.type == ScalarType::u8 ? DType::u8 : DType::i64;
}

// A model from the meta device plans, and its values are missed only when a trainer starts.
Init lacking_values(const std::string& file, const std::string& name) {
  return {.open = [=]() -> Init::Stream {
    reject("'{}' has no values for '{}': it was exported from the meta device, so it can only be planned", file, name);
  }};
}

bool is_read(const Program& program, int value) {
  const auto reads = [&](const Argument& argument) { return std::ranges::count(argument.tensors, value) > 0; };
  return std::ranges::count(program.outputs, value, &NamedResult::value) > 0 ||
         std::ranges::any_of(program.statements, [&](const Statement& statement) {
           return std::ranges::any_of(statement.arguments, reads);
         });
}

// The file has only the side of a branch that was taken, and shows the branch only where it is on the op's own line.
bool branches_on_training(const Program& program, const Statement& statement) {
  const auto says = [&](const char* text) { return statement.line.find(text) != std::string::npos; };
  const auto has_mode = [&](const Statement& other) {
    return other.line == statement.line &&
           is_among(other.op, "dropout feature_dropout bernoulli batch_norm scaled_dot_product_attention");
  };
  return (says("if self.training") || says("if not self.training")) &&
         std::ranges::none_of(program.statements, has_mode);
}

void check_meaning_is_known(const Program& program, const Statement& statement, bool stops_training) {
  if (statement.own_gradient) {
    reject(
        "it lies in a forward() that is no layer's. If that is an autograd.Function's, the file lacks its gradient: "
        "write it with detach(). If not, write the file with snug.export");
  }
  if (stops_training && branches_on_training(program, statement)) {
    reject(
        "it depends on self.training, and the file has only one side; write the file with snug.export, which adds an "
        "evaluation graph");
  }
}

// As a batch's samples have it, if it holds them.
Value result_value(const Tensor& x) {
  const Tensor all = spread(dense(on_device(converted(x, Kind::real))));
  return stored(all);
}

}  // namespace

ImportedGraph::ImportedGraph(ExportedGraph exported, const Package& package, ImportOptions options)
    : exported_(std::move(exported)), options_(std::move(options)) {
  Program& program = exported_.program;
  if (program.outputs.empty()) reject("it returns no tensor");
  remove_writes(program);
  mark_stochastic_depth(program);
  rejoin_cuts(program);
  unsort_experts(program);
  split_attention_operands(program);
  remove_dead_statements(program);
  for (const Source& source : program.sources) {
    if (source.role != Source::Role::input) add_source(source, package);
  }
  fold_constants(program, constants_);
  recognise_masks(program, constants_);
}

// Parameters, and float buffers that are saved or written, are states. The rest is folded, and saved if PyTorch would.
void ImportedGraph::add_source(const Source& source, const Package& package) {
  const Program& program = exported_.program;
  const Stored& stored = exported_.stored.at(source.value);
  const Meta& meta = program.values[source.value];
  if (element_count(meta.shape) == 0) {
    constants_[source.value] = filled(meta.shape, 0, meta.kind());
    return;
  }
  const bool written = std::ranges::count(program.writes, source.name, &NamedResult::name) > 0;
  const bool parameter = source.role == Source::Role::parameter;
  if (written && (parameter || meta.kind() != Kind::real))
    reject("its forward pass writes to '{}'; only a buffer of floats may change there", source.name);
  const bool live = meta.kind() == Kind::real && (source.saved || written);
  const bool has_data = stored.has_data();
  // With no data nothing shows that two parameters are tied, but the graph reads only one of them.
  const bool needed = has_data || package.weights_given || is_read(program, source.value);

  const DType dtype = dtype_of(meta);
  State state{
      .role = parameter && live ? Role::parameter : Role::statistic, .name = source.name, .type = {meta.shape, dtype}};
  state.frozen = !stored.meta.requires_grad;
  if (exported_.other_names.contains(source.name)) state.other_names = exported_.other_names.at(source.name);
  if (has_data) state.init.open = [stored, dtype] { return stored.stream(dtype); };
  if (!has_data && !(package.weights_given && parameter)) state.init = lacking_values(package.file, source.name);
  if (needed && (live || source.saved || !has_data)) states_.emplace_back(live ? source.value : -1, state);

  if (live || !is_read(program, source.value)) return;
  if (element_count(meta.shape) > kMostConstantElements)
    reject("the constant '{}' has more than 2^26 elements", source.name);
  constants_[source.value] =
      has_data ? constant(meta.shape, stored.numbers(), meta.kind()) : filled(meta.shape, 0, meta.kind());
}

Tensor ImportedGraph::declare_input(const Scope& root, const Source& source) const {
  const Meta& meta = exported_.program.values[source.value];
  const auto renamed = options_.input_names.find(source.name);
  Value value = root.input(renamed == options_.input_names.end() ? source.name : renamed->second,
                           {meta.shape.begin() + 1, meta.shape.end()}, dtype_of(meta));
  if (value.dtype() == DType::u8) value = cast(value, DType::f32);
  return holding(value, meta.shape, {0, 1, exported_.program.batch}, meta.kind());
}

// Like a norm's statistics, what is written waits for the update.
void ImportedGraph::write_buffers(Graph& graph, const Values& values, bool stops_training) const {
  for (const NamedResult& write : exported_.program.writes) {
    if (stops_training) {
      reject(
          "it writes to the buffer '{}', and the file does not say what evaluation does; write the file with "
          "snug.export, which adds an evaluation graph",
          write.name);
    }
    if (!values.contains(write.value) || values.at(write.value).batch)
      reject("it keeps a batch's samples in the buffer '{}'", write.name);
    const Value contents = cast(shared_value(values.at(write.value)), DType::f32);
    const State pending{Role::pending_statistic, write.name, {contents.shape()}};
    const auto is_target = [&](const auto& known) {
      return known.second.name == write.name && known.second.type == pending.type;
    };
    if (std::ranges::none_of(states_, is_target))
      reject("it writes to '{}', which is no buffer of that shape", write.name);
    if (graph.settings.training && graph.settings.input_role == Role::input)
      emit(Assign(), {graph.state(pending), contents}, write.name);
  }
}

ModelResult ImportedGraph::results(const Scope& root, const Values& values) const {
  ModelResult result;
  int count = 0;  // of the outputs, with those that are left out
  bool lacks_first = false;
  for (const NamedResult& output : exported_.program.outputs) {
    if (!values.contains(output.value)) reject("it returns a side result of an op, which snug does not compute");
    const Tensor& x = values.at(output.value);
    if (element_count(x.shape) == 0) continue;
    const bool is_part = output.name.starts_with(kLossPart);
    if (x.shape.empty() && x.kind == Kind::real && (is_part || result.losses.empty())) {
      result.losses.push_back({is_part ? output.name.substr(kLossPart.size()) : "loss", result_value(x)});
      continue;
    }
    const int place = count++;
    const bool is_padded = !x.batch && !exported_.program.values[output.value].batch_axes.empty();
    lacks_first |= is_padded && place == 0;
    if (is_padded) continue;
    result.outputs.push_back({!output.name.empty() ? output.name
                              : place == 0         ? "logits"
                                                   : fmt::format("output_{}", place),
                              result_value(x)});
  }
  if (!result.losses.empty()) return result;

  const Value logits = result.outputs.empty() || lacks_first ? Value() : result.outputs[0].value;
  if (!logits || samples_of(logits) != Samples::leading_axis || logits.shape().size() < 2)
    reject(
        "it returns no scalar as its loss, and its first output is no logits of [samples,classes,...] to score against "
        "labels");
  Shape per_label = logits.shape();
  per_label.erase(per_label.begin(), per_label.begin() + 2);
  result.losses.push_back(
      {"cross_entropy", cross_entropy(logits, root.input("labels", per_label, DType::i64), options_.loss)});
  return result;
}

ModelResult ImportedGraph::trace(const Scope& root, bool stops_training, std::vector<Refusal>* refusals) const {
  Graph& graph = Graph::of(root);
  const Program& program = exported_.program;
  Values values = constants_;
  for (const auto& [id, state] : states_) {
    const Value value = graph.state(state);
    if (id >= 0) values[id] = holding(value, state.type.shape);
  }
  for (const Source& source : program.sources) {
    if (source.role == Source::Role::input) values[source.value] = declare_input(root, source);
  }

  std::set<int> lost;
  const auto reads_lost = [&](const Argument& argument) {
    return std::ranges::any_of(argument.tensors, [&](int id) { return lost.contains(id); });
  };
  for (const Statement& statement : program.statements) {
    const bool skipped = std::ranges::any_of(statement.arguments, reads_lost) &&
                         (aten_table().rules.contains(statement.op) || complex_table().rules.contains(statement.op));
    try {
      check_meaning_is_known(program, statement, stops_training);
      if (!skipped) run_statement(program, statement, values, {&graph, stops_training});
      if (!skipped) continue;
    } catch (const InputError& error) {
      if (!refusals) throw;
      refusals->push_back({statement, error.what(), dynamic_cast<const MixesSamples*>(&error) != nullptr});
    }
    lost.insert(statement.outputs.begin(), statement.outputs.end());
  }
  graph.default_scope.clear();
  if (refusals && !refusals->empty()) return {};
  const Tracing tracing(&graph);
  write_buffers(graph, values, stops_training);
  return results(root, values);
}

}  // namespace snug::pt2
