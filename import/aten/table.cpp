#include "snug/import/aten/table.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug::pt2 {
namespace {

// Past any extent, and far from overflow. PyTorch says "to the end" with the largest int64.
constexpr double kLargestArgument = 0x1p60;

int64_t whole_of(const Number& number) {
  return std::isnan(number.value) ? 0
                                  : static_cast<int64_t>(std::clamp(number.value, -kLargestArgument, kLargestArgument));
}

void check_static(const Program& program, const Statement& statement) {
  const auto from_data = [](const Argument& argument) {
    return std::ranges::count(argument.numbers, Number::Growth::from_data, &Number::growth) > 0;
  };
  if (std::ranges::any_of(statement.arguments, from_data))
    reject("it takes a number from a tensor's data, as .item() gives; keep that number a tensor");
  for (const int output : statement.outputs) {
    if (program.values[output].sized_by_data)
      reject(
          "its result's shape depends on the data, and snug's shapes are static; multiply by a mask in place of "
          "selecting with it");
    if (program.whole_batch && program.values[output].out_of_proportion)
      reject("it mixes the batch's samples, and its result's size is no multiple of their number");
    if (program.values[output].type == ScalarType::other) reject("its result is of a type that snug lacks");
  }
}

bool has_complex_numbers(const Program& program, const Statement& statement) {
  const auto is_complex = [&](int id) { return id >= 0 && program.values[id].complex; };
  const auto reads = [&](const Argument& argument) { return std::ranges::any_of(argument.tensors, is_complex); };
  return statement.op.starts_with("fft_") || statement.op == "stft" ||
         std::ranges::any_of(statement.outputs, is_complex) || std::ranges::any_of(statement.arguments, reads);
}

// With a dynamic batch the file says where the samples are, even in what does not come from an input.
Tensor with_files_batch(Tensor x, const Meta& meta, const Program& program) {
  if (!program.dynamic_batch) return x;
  if (meta.batch_axes.empty() && x.batch) refuse_mixing();
  if (meta.batch_axes.empty()) return x;
  const int axis = meta.batch_axes[0];
  if (meta.batch_axes.size() > 1 || (x.batch && x.batch.axis != axis)) refuse_mixing();
  if (x.batch) return x;
  // A constant such as arange(batch) is refused only where it is misused.
  return x.numbers && x.held[axis] > 1 ? x : placed(x, {axis, 1, program.batch});
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Tensor as_in_file(Tensor x, const Meta& meta) {
  // The file gives an LSTM's last states, and what is made of them, an axis of 1 that they do not have when it runs.
  const bool lacks_one = x.rank() + 1 == std::ssize(meta.shape) && without_ones(x.shape) == without_ones(meta.shape);
  if (x.shape != meta.shape && !lacks_one)
    reject("snug makes {} of it, but the file says {}", to_string(x.shape), to_string(meta.shape));
  x = converted(x, meta.kind());
  if (x.numbers && x.kind == Kind::real && meta.type != ScalarType::f64) {
    const auto rounded = [](double number) -> double { return static_cast<float>(number); };
    if (std::ranges::any_of(*x.numbers, [&](double number) { return rounded(number) != number; })) {
      auto numbers = std::make_shared<std::vector<double>>(x.numbers->size());
      std::ranges::transform(*x.numbers, numbers->begin(), rounded);
      x.numbers = numbers;
    }
  }
  return x;
}

// Such a constant holds the example's batch, which must not leak into a result that no longer shows it.
void check_batch_is_kept(const Program& program, const Statement& statement, const std::map<int, Tensor>& values) {
  if (statement.outputs.empty() || !program.values[statement.outputs[0]].batch_axes.empty()) return;
  for (const Argument& argument : statement.arguments) {
    for (const int id : argument.tensors) {
      if (values.contains(id) && !values.at(id).batch && !program.values[id].batch_axes.empty()) refuse_mixing();
    }
  }
}

// Whether it has a padded axis. A constant's, such as that of arange(batch), may yet pair off with the samples.
bool needs_whole_batch(const Program& program, const Statement& statement, const std::map<int, Tensor>& values) {
  if (!statement.outputs.empty() && program.values[statement.outputs[0]].batch_axes.size() > 1) return true;
  bool padded_constant = false;
  bool samples = false;
  for (const Argument& argument : statement.arguments) {
    for (const int id : argument.tensors) {
      if (!values.contains(id) || program.values[id].batch_axes.empty()) continue;
      const Tensor& x = values.at(id);
      if (!x.batch && !x.numbers) return true;
      (x.batch ? samples : padded_constant) = true;
    }
  }
  return padded_constant && !samples;
}

Tensor with_batch_again(Tensor x, const Meta& meta, const Program& program) {
  return meta.batch_axes.size() == 1 ? with_batch(x, meta.batch_axes[0], program.batch) : std::move(x);
}

std::vector<Tensor> results_of(const Call& call, const Rule& rule,
                               Tensor (*place)(Tensor, const Meta&, const Program&)) {
  const Program& program = call.program;
  const Statement& statement = call.statement;
  const auto is_empty = [&](int id) { return id >= 0 && element_count(program.values[id].shape) == 0; };
  std::vector<Tensor> results;
  if (std::ranges::all_of(statement.outputs, is_empty)) {
    for (const int output : statement.outputs)
      results.push_back(filled(program.values[output].shape, 0, program.values[output].kind()));
    return results;
  }
  const auto holds_empty = [&](const Argument& argument) { return std::ranges::any_of(argument.tensors, is_empty); };
  if (std::ranges::any_of(statement.arguments, holds_empty) && !call.is("cat concat concatenate slice_scatter") &&
      !statement.op.starts_with("new_"))
    reject("it reads an empty tensor");
  results = rule(call).all;
  if (!results.empty()) check_static_batch(call, results[0]);
  results.resize(std::min(results.size(), statement.outputs.size()));
  for (size_t i = 0; i < results.size(); ++i) {
    if (element_count(results[i].shape) == 0) continue;
    results[i] = as_in_file(statement.no_grad ? detach(results[i]) : results[i], call.result(i));
    if (results[i].shape == call.result(i).shape) results[i] = place(results[i], call.result(i), program);
  }
  return results;
}

}  // namespace

const Tensor& Call::value(int id) const {
  const auto found = values_.find(id);
  if (found == values_.end())
    reject("it reads a side result of an earlier op, such as an adaptive pool's indices, which snug does not compute");
  return found->second;
}

Tensor Call::tensor_of(const Argument& argument) const {
  if (argument.tensors.size() == 1) return value(argument.tensors[0]);
  if (argument.numbers.size() != 1) reject("its argument '{}' is no tensor", argument.name);
  const Number& number = argument.numbers[0];
  if (number.growth == Number::Growth::other) reject("it computes with the size of the batch, other than as a factor");
  if (number.growth == Number::Growth::proportional)
    return batch_size_times(number.value / static_cast<double>(program.batch), number.kind);
  // PyTorch narrows a number to the type of the tensor that it meets.
  const bool doubles = statement.tensor(0) >= 0 ? program.values[statement.tensor(0)].type == ScalarType::f64
                                                : result().type == ScalarType::f64;
  return filled({}, number.kind == Kind::real && !doubles ? static_cast<float>(number.value) : number.value,
                number.kind);
}

Tensor Call::operator[](size_t place) const {
  if (place >= statement.arguments.size()) reject("it has too few arguments");
  return tensor_of(statement.arguments[place]);
}

Tensor Call::tensor(std::string_view name) const {
  if (!has(name)) reject("it lacks the argument '{}'", name);
  return tensor_of(*statement.find(name));
}

std::optional<Tensor> Call::maybe(std::string_view name) const {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

std::vector<std::optional<Tensor>> Call::sparse_list(std::string_view name) const {
  std::vector<std::optional<Tensor>> tensors;
  if (!has(name)) return tensors;
  for (const int id : statement.find(name)->tensors)
    tensors.push_back(id < 0 ? std::nullopt : std::optional(value(id)));
  return tensors;
}

std::vector<Tensor> Call::list(std::string_view name) const {
  std::vector<Tensor> tensors;
  for (const std::optional<Tensor>& item : sparse_list(name)) {
    if (item) tensors.push_back(*item);
  }
  return tensors;
}

int64_t Call::integer(std::string_view name, int64_t otherwise) const {
  const Shape given = integers(name);
  return given.empty() ? otherwise : given[0];
}

double Call::real(std::string_view name, double otherwise) const {
  const Argument* argument = statement.find(name);
  if (!argument) return otherwise;
  if (argument->numbers.empty() || argument->numbers[0].growth != Number::Growth::none)
    reject("its '{}' is not a fixed number", name);
  return argument->numbers[0].value;
}

std::string Call::text(std::string_view name, const std::string& otherwise) const {
  return has(name) ? statement.find(name)->text : otherwise;
}

Shape Call::integers(std::string_view name) const {
  Shape given;
  if (!has(name)) return given;
  if (!statement.find(name)->tensors.empty()) reject("its '{}' is a tensor, and not a number", name);
  std::ranges::transform(statement.find(name)->numbers, std::back_inserter(given), whole_of);
  return given;
}

Shape Call::sides(std::string_view name, int count, const Shape& otherwise) const {
  constexpr int64_t kLongestWindow = 1 << 20;
  Shape given = integers(name).empty() ? otherwise : integers(name);
  if (given.size() == 1) given.resize(count, given[0]);
  const int64_t least = name.ends_with("padding") ? 0 : 1;
  if (std::ssize(given) != count ||
      std::ranges::any_of(given, [&](int64_t side) { return side < least || side > kLongestWindow; }))
    reject("its {} cannot be {}", name, to_string(given));
  return given;
}

std::vector<int> Call::axes(std::string_view name) const {
  const Tensor x = (*this)[0];
  std::vector<int> named;
  for (const int64_t index : integers(name)) named.push_back(x.axis(index));
  std::ranges::sort(named);
  named.erase(std::unique(named.begin(), named.end()), named.end());
  return named.empty() || x.shape.empty() ? axes_from(0, x.rank()) : named;
}

const Meta& Call::result(size_t index) const {
  if (index >= statement.outputs.size()) reject("it has too few results");
  return program.values[statement.outputs[index]];
}

Scope Call::scope() const { return Tracing::graph().root() / statement.scope; }

void Table::add(std::string_view ops, const Rule& rule) {
  for (size_t start = 0; start < ops.size();) {
    const size_t end = std::min(ops.find(' ', start), ops.size());
    if (!rules.emplace(ops.substr(start, end - start), rule).second)
      fail("two rules are for {}", ops.substr(start, end - start));
    start = end + 1;
  }
}

const Table& aten_table() {
  static const Table table = [] {
    Table all;
    for (const auto add : {add_activations, add_attention, add_convolutions, add_elementwise, add_factories, add_grids,
                           add_indexing, add_losses, add_norms, add_pools, add_products, add_random, add_rearranging,
                           add_recurrent, add_reductions, add_resampling, add_scatters, add_views})
      add(all);
    return all;
  }();
  return table;
}

void run_statement(const Program& program, const Statement& statement, std::map<int, Tensor>& values,
                   const Mode& mode) {
  if (is_among(statement.op, "higher_order.cond higher_order.while_loop"))
    reject(
        "it branches on a tensor's data, and snug's graphs are static; compute both sides and choose with torch.where");
  check_static(program, statement);
  const bool complex = has_complex_numbers(program, statement);
  const auto& rules = (complex ? complex_table() : aten_table()).rules;
  const auto rule = rules.find(statement.op);
  if (rule == rules.end()) reject("it is not supported{}", complex ? " for complex numbers" : "");

  const Tracing tracing(mode.graph);
  if (mode.graph) mode.graph->default_scope = statement.scope;
  const Call call(program, statement, values, mode);
  std::optional<std::vector<Tensor>> results;
  try {
    if (!program.whole_batch || !needs_whole_batch(program, statement, values)) {
      check_batch_is_kept(program, statement, values);
      results = results_of(call, rule->second, with_files_batch);
    }
  } catch (const MixesSamples&) {
    if (!program.whole_batch) throw;
  }
  if (!results && complex) refuse_mixing();
  const Rule across = [&](const Call& same) { return across_batch(same, values, rule->second); };
  std::vector<Tensor> made = results ? std::move(*results) : results_of(call, across, with_batch_again);
  for (size_t i = 0; i < made.size(); ++i) values[statement.outputs[i]] = std::move(made[i]);
}

}  // namespace snug::pt2
