#include "snug/import/file/read_graph.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>

#include "snug/import/file/stacks.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/runtime/text.h"

namespace snug::pt2 {
namespace {

using Json = nlohmann::json;
using Growth = Number::Growth;

constexpr size_t kMostRank = 16;
constexpr int kDeepestSubgraph = 32;

// The schema's unions are objects with one key.
std::pair<std::string, const Json&> choice(const Json& one_of) {
  if (!one_of.is_object() || one_of.size() != 1) reject("it has a {} in place of one choice", one_of.type_name());
  return {one_of.begin().key(), one_of.begin().value()};
}

const Json& list_in(const Json& object, const char* key) {
  if (!object.at(key).is_array()) reject("its {} is no list", key);
  return object.at(key);
}

std::string text_of(const Json& text) { return printable(text.get_ref<const std::string&>()); }

Number plain_number(const Json& number) {
  if (number.is_boolean()) return {number.get<bool>() ? 1.0 : 0.0, Kind::boolean};
  if (!number.is_string()) return {number.get<double>(), number.is_number_float() ? Kind::real : Kind::integer};
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return {number == "Infinity" ? kInfinity : number == "-Infinity" ? -kInfinity : std::nan(""), Kind::real};
}

// An expression is SymPy's, such as "Mul(Integer(2), Symbol('s7', positive=True))".
Growth growth_of(const std::string& expression, const Symbols& batch_symbols) {
  int uses = 0;
  for (const std::string& symbol : batch_symbols) {
    const size_t place = expression.find(symbol);
    if (place != std::string::npos) uses += place == expression.rfind(symbol) ? 1 : 2;
  }
  if (uses == 0) return Growth::none;
  for (size_t open = expression.find('('); open != std::string::npos; open = expression.find('(', open + 1)) {
    const size_t start = open == 0 ? 0 : expression.find_last_of("( ", open - 1) + 1;
    if (!is_among(expression.substr(start, open - start), "Mul Symbol Integer Float Rational ToFloat"))
      return Growth::other;
  }
  return uses == 1 ? Growth::proportional : Growth::other;
}

Number symbolic_number(const Json& symbolic, const Symbols& batch_symbols) {
  const auto [form, content] = choice(symbolic);
  if (form != "as_expr") return plain_number(content);
  if (!content.contains("hint") || content.at("hint").is_null()) return {1, Kind::integer, Growth::from_data};
  Number number = plain_number(choice(content.at("hint")).second);
  number.growth = growth_of(content.at("expr_str"), batch_symbols);
  return number;
}

int64_t extent_of(const Number& number) {
  if (!(number.value >= 0 && number.value <= static_cast<double>(kMostElements)))
    reject("a tensor has the size {}, which is outside 0 to 2^42", number.value);
  return static_cast<int64_t>(number.value);
}

std::string op_name(const std::string& target) {
  constexpr std::string_view kAten = "torch.ops.aten.";
  if (!target.starts_with(kAten)) return target.substr(target.starts_with("torch.ops.") ? 10 : 0);
  return target.substr(kAten.size(), target.find('.', kAten.size()) - kAten.size());
}

// One graph or subgraph, each of which has names of its own.
class GraphReader {
 public:
  GraphReader(Program& program, const Json& graph, Symbols batch_symbols)
      : program_(program), graph_(graph), batch_symbols_(std::move(batch_symbols)) {}

  int define(const Json& tensor) {
    const std::string name = tensor.at("name");
    return values_[name] = program_.add_value(read_meta(graph_.at("tensor_values").at(name), batch_symbols_));
  }

  Argument argument(const Json& given) const {
    Argument result;
    add_to(result, given);
    return result;
  }

  void read_nodes(bool no_grad, int depth) {
    if (depth > kDeepestSubgraph) reject("its subgraphs nest more than {} deep", kDeepestSubgraph);
    for (const Json& node : list_in(graph_, "nodes")) {
      if (std::ssize(program_.statements) > kMostOps) reject("it has more than {} ops", kMostOps);
      const std::string op = op_name(text_of(node.at("target")));
      if (is_among(op, "higher_order.wrap_with_set_grad_enabled higher_order.wrap_with_autocast")) {
        const bool sets_grad = op.ends_with("enabled");
        inline_subgraph(node, sets_grad ? node.at("inputs").at(0).at("arg").at("as_bool") == false : no_grad, depth);
        continue;
      }
      const Json& metadata = node.at("metadata");
      Statement statement{op,
                          {},
                          {},
                          module_path(metadata.value("nn_module_stack", "")),
                          users_line(metadata.value("stack_trace", "")),
                          no_grad,
                          has_own_gradient(metadata.value("stack_trace", ""), metadata.value("nn_module_stack", ""))};
      for (const Json& input : list_in(node, "inputs")) {
        statement.arguments.push_back(argument(input.at("arg")));
        statement.arguments.back().name = input.at("name");
      }
      for (const Json* output : tensors_among(list_in(node, "outputs"))) statement.outputs.push_back(define(*output));
      // The rest are checks, and arithmetic on sizes, whose results the file lists.
      if (!statement.outputs.empty() || !is_bookkeeping(op)) program_.statements.push_back(std::move(statement));
    }
  }

 private:
  static bool is_bookkeeping(const std::string& op) {
    const auto starts = [&](const char* start) { return op.starts_with(start); };
    return std::ranges::any_of(std::array{"_operator.", "torch.", "math.", "profiler.", "sym_", "_assert", "_print"},
                               starts) ||
           is_among(op, "item _local_scalar_dense is_nonzero equal");
  }

  static std::vector<const Json*> tensors_among(const Json& arguments) {
    std::vector<const Json*> tensors;
    for (const Json& given : arguments) {
      if (given.contains("as_tensor")) tensors.push_back(&given.at("as_tensor"));
      if (!given.contains("as_tensors")) continue;
      for (const Json& tensor : list_in(given, "as_tensors")) tensors.push_back(&tensor);
    }
    return tensors;
  }

  int value_of(const Json& tensor) const {
    const auto found = values_.find(tensor.at("name"));
    if (found == values_.end()) reject("it reads '{}', which nothing makes", text_of(tensor.at("name")));
    return found->second;
  }

  Number sym_argument(const std::string& form, const Json& given) const {
    if (!given.contains("as_name")) return plain_number(choice(given).second);
    const char* table = form.starts_with("as_sym_int")     ? "sym_int_values"
                        : form.starts_with("as_sym_float") ? "sym_float_values"
                                                           : "sym_bool_values";
    return symbolic_number(graph_.at(table).at(given.at("as_name").get<std::string>()), batch_symbols_);
  }

  void add_to(Argument& result, const Json& given) const {
    const std::pair<std::string, const Json&> chosen = choice(given);
    const std::string& form = chosen.first;
    const auto add = [&](const Json& item) {
      if (form.starts_with("as_tensor")) {
        result.tensors.push_back(value_of(item));
      } else if (form.starts_with("as_optional_tensor")) {
        result.tensors.push_back(item.contains("as_tensor") ? value_of(item.at("as_tensor")) : -1);
      } else if (form.starts_with("as_sym_")) {
        result.numbers.push_back(sym_argument(form, item));
      } else if (is_among(form, "as_int as_ints as_float as_floats as_bool as_bools as_scalar_type")) {
        result.numbers.push_back(plain_number(item));
      } else if (form == "as_string") {
        result.text = text_of(item);
      }
    };
    if (!chosen.second.is_array()) return add(chosen.second);
    for (const Json& item : chosen.second) add(item);
  }

  void inline_subgraph(const Json& node, bool no_grad, int depth) {
    const Json& inputs = list_in(node, "inputs");
    size_t next = 0;
    while (!inputs.at(next).at("arg").contains("as_graph")) ++next;
    const Json& graph = inputs.at(next++).at("arg").at("as_graph").at("graph");
    GraphReader inner(program_, graph, batch_symbols_);
    for (const Json& input : list_in(graph, "inputs")) {
      const Json& given = inputs.at(next++).at("arg");
      if (input.contains("as_tensor"))
        inner.values_[input.at("as_tensor").at("name")] = value_of(given.at("as_tensor"));
    }
    inner.read_nodes(no_grad, depth + 1);
    const std::vector<const Json*> made = tensors_among(list_in(graph, "outputs"));
    const std::vector<const Json*> named = tensors_among(list_in(node, "outputs"));
    if (named.size() > made.size()) reject("a subgraph gives {} tensors in place of {}", made.size(), named.size());
    for (size_t i = 0; i < named.size(); ++i) values_[named[i]->at("name")] = inner.value_of(*made[i]);
  }

  Program& program_;
  const Json& graph_;
  Symbols batch_symbols_;
  std::map<std::string, int> values_;
};

// Each input may have a symbol of its own for its first axis. None if any of those is static.
Symbols find_batch_symbols(const Json& graph, const Json& specs) {
  Symbols symbols;
  for (const Json& spec : specs) {
    if (!spec.contains("user_input") || !spec.at("user_input").at("arg").contains("as_tensor")) continue;
    const std::string name = spec.at("user_input").at("arg").at("as_tensor").at("name");
    const Json& sizes = graph.at("tensor_values").at(name).at("sizes");
    if (sizes.empty() || !sizes.at(0).contains("as_expr")) return {};
    const std::string expression = sizes.at(0).at("as_expr").at("expr_str");
    const size_t quote = expression.find('\'');
    if (quote == std::string::npos) return {};
    symbols.insert(expression.substr(quote, expression.find('\'', quote + 1) - quote + 1));
  }
  if (symbols.empty()) reject("it takes no tensor as an input");
  return symbols;
}

void read_sources(Program& program, GraphReader& reader, const Json& specs) {
  for (const Json& spec : specs) {
    const auto [form, content] = choice(spec);
    using Role = Source::Role;
    if (form == "parameter") {
      program.sources.push_back(
          {Role::parameter, reader.define(content.at("arg")), content.at("parameter_name"), true});
    } else if (form == "buffer") {
      program.sources.push_back(
          {Role::buffer, reader.define(content.at("arg")), content.at("buffer_name"), content.at("persistent")});
    } else if (form == "tensor_constant") {
      program.sources.push_back({Role::constant, reader.define(content.at("arg")), content.at("tensor_constant_name")});
    } else if (form == "user_input" && content.at("arg").contains("as_tensor")) {
      const Json& tensor = content.at("arg").at("as_tensor");
      program.sources.push_back({Role::input, reader.define(tensor), text_of(tensor.at("name"))});
    } else if (form != "user_input" && form != "constant_input") {
      reject("it takes a {}, which is no tensor", printable(form));
    }
  }
}

// The keys, if the model returns a flat dict or a ModelOutput.
std::vector<std::string> output_keys(const Json& graph_module) {
  const auto parsed = [](const Json& text) {
    return text.is_string() ? Json::parse(text.get<std::string>(), nullptr, false) : Json();
  };
  const Json::json_pointer place("/module_call_graph/0/signature/out_spec");
  const Json tree = graph_module.contains(place) ? parsed(graph_module.at(place)) : Json();
  const Json::json_pointer context("/1/context");
  const Json keys = tree.contains(context) ? parsed(tree.at(context)) : Json();
  std::vector<std::string> names;
  if (keys.is_array() && std::ranges::all_of(keys, &Json::is_string))
    std::ranges::transform(keys, std::back_inserter(names), text_of);
  return names;
}

void read_results(Program& program, const GraphReader& reader, const Json& graph_module) {
  const Json& specs = list_in(graph_module.at("signature"), "output_specs");
  const std::vector<std::string> keys = output_keys(graph_module);
  const bool keyed =
      std::ssize(keys) == std::ranges::count_if(specs, [](const Json& spec) { return spec.contains("user_output"); });
  size_t place = 0;
  for (const Json& spec : specs) {
    const auto [form, content] = choice(spec);
    if (form == "user_output") {
      const Argument output = reader.argument(content.at("arg"));
      if (output.tensors.size() == 1 && output.tensors[0] >= 0)
        program.outputs.push_back({keyed ? keys[place] : "", output.tensors[0]});
      ++place;
    } else if (form == "buffer_mutation") {
      const Argument written =
          reader.argument({{"as_tensor", {{"name", content.at("arg").at("name").get<std::string>()}}}});
      program.writes.push_back({content.at("buffer_name"), written.tensors.at(0)});
    } else if (form != "user_input_mutation") {
      reject("it gives a {}, which snug does not take", printable(form));
    }
  }
}

}  // namespace

Meta read_meta(const Json& meta, const Symbols& batch_symbols) {
  Meta result{.requires_grad = meta.at("requires_grad")};
  const double type = meta.at("dtype");
  const bool known = (type >= 1 && type <= 8) || type == 12 || type == 13;
  result.type = known ? static_cast<ScalarType>(static_cast<int>(type)) : ScalarType::other;
  double elements = 1;
  for (const Json& size : list_in(meta, "sizes")) {
    const Number extent = symbolic_number(size, batch_symbols);
    result.sized_by_data |= extent.growth == Growth::from_data;
    result.out_of_proportion |= extent.growth == Growth::other;
    if (extent.growth == Growth::proportional || extent.growth == Growth::other)
      result.batch_axes.push_back(static_cast<int>(result.shape.size()));
    result.shape.push_back(extent_of(extent));
    elements *= std::max(extent.value, 1.0);
    if (result.shape.size() > kMostRank) reject("a tensor has more than {} axes", kMostRank);
  }
  if (elements > static_cast<double>(kMostElements))
    reject("a tensor of {} has more than 2^42 elements", to_string(result.shape));
  for (const Json& stride : list_in(meta, "strides")) result.strides.push_back(extent_of(symbolic_number(stride, {})));
  if (result.strides.size() != result.shape.size()) reject("a tensor is sparse, or lacks its strides");
  result.offset = extent_of(symbolic_number(meta.at("storage_offset"), {}));
  if (type != 10 && type != 11) return result;
  result.complex = true;
  result.type = type == 10 ? ScalarType::f32 : ScalarType::f64;
  result.offset *= 2;
  for (int64_t& stride : result.strides) stride *= 2;
  result.shape.push_back(2);
  result.strides.push_back(1);
  return result;
}

Program read_graph(const Json& graph_module) {
  const Json& graph = graph_module.at("graph");
  const Json& specs = list_in(graph_module.at("signature"), "input_specs");
  const Symbols batch_symbols = find_batch_symbols(graph, specs);
  Program program{.dynamic_batch = !batch_symbols.empty()};
  GraphReader reader(program, graph, batch_symbols);
  read_sources(program, reader, specs);
  reader.read_nodes(false, 0);
  read_results(program, reader, graph_module);
  return program;
}

}  // namespace snug::pt2
