#include "snug/planner/input_uses.h"

#include <algorithm>
#include <cstring>

#include "snug/runtime/ir/graph.h"

namespace snug {
namespace {

const State* input_at(const Graph& graph, Value value) {
  const int index = graph.info(value).state;
  return index >= 0 && graph.states()[index].role == Role::input ? &graph.states()[index] : nullptr;
}

// The values that `value` is made from by the nodes that `follows` accepts, with itself, in the graph's order.
template <typename Follows>
std::map<int, Value> ancestors(const Graph& graph, Value value, const Follows& follows) {
  std::map<int, Value> found;
  for (std::vector<Value> open{value}; !open.empty();) {
    const Value next = open.back();
    open.pop_back();
    if (!found.emplace(Graph::id(next), next).second) continue;
    const Node* node = graph.producer(next);
    if (node && follows(*node)) open.insert(open.end(), node->inputs.begin(), node->inputs.end());
  }
  return found;
}

bool keeps_labels(const Node& node) {
  const Traits traits = node.op->traits();
  return (traits.view || traits.moves) && !is_half(node.outputs[0].dtype());
}

// Runs the ops on a path with `stored` as the input `source`, and zeros as all else that comes from outside it.
std::vector<int32_t> run_moves(const Graph& graph, const std::map<int, Value>& path, Value source,
                               std::vector<int32_t> stored) {
  std::map<int, std::vector<int32_t>> memory{{Graph::id(source), std::move(stored)}};
  const auto tensor = [&](Value value) {
    std::vector<int32_t>& words = memory[Graph::id(graph.storage(value))];
    words.resize(type_of(value).bytes() / sizeof(int32_t) + 1);
    return Tensor{type_of(value), reinterpret_cast<std::byte*>(words.data())};
  };
  for (const auto& [id, value] : path) {
    if (const State* input = input_at(graph, value); input && input->name == kPieceInfo) {
      const PieceInfo piece{.samples = graph.settings.samples, .batch_samples = graph.settings.samples};
      std::memcpy(tensor(value).data, &piece, sizeof(piece));
    }
    const Node* node = graph.producer(value);
    if (!node || !keeps_labels(*node) || node->op->traits().view) continue;
    Call call{.op = node->op.get(), .outputs = {tensor(value)}};
    std::ranges::transform(node->inputs, std::back_inserter(call.inputs), tensor);
    node->op->run_cpu(call);
  }
  const Tensor result = tensor(path.rbegin()->second);
  std::vector<int32_t> numbers(result.elements());
  if (result.dtype == DType::f32) std::copy_n(result.as<float>(), numbers.size(), numbers.begin());
  if (result.dtype == DType::i32) std::copy_n(result.as<int32_t>(), numbers.size(), numbers.begin());
  return numbers;
}

// Numbers the elements of `source`, and sees which numbers arrive. So it needs to know nothing of any op.
std::vector<bool> arriving_elements(const Graph& graph, const std::map<int, Value>& path, Value source) {
  constexpr int64_t kExact = 1 << 24;  // the path may lead through FP32
  const TensorType type = type_of(source);
  const int64_t count = type.elements() / type.shape[0];
  const int64_t channels = type.channels_last() ? type.channels() : 1;
  std::vector<bool> arrives(count);
  for (int64_t first = 0; first < count; first += kExact) {
    std::vector<int32_t> stored(type.elements());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t number = i % channels * (count / channels) + i / channels - first + 1;
      if (number >= 1 && number <= kExact) stored[i] = static_cast<int32_t>(number);
    }
    for (const int32_t number : run_moves(graph, path, source, std::move(stored))) {
      if (number > 0) arrives[first + number - 1] = true;
    }
  }
  return arrives;
}

void add_label_rules(const Graph& graph, InputUses& uses) {
  for (const LabelUse& use : graph.label_uses()) {
    const std::map<int, Value> path = ancestors(graph, use.labels, keeps_labels);
    for (const auto& [id, source] : path) {
      const State* input = input_at(graph, source);
      if (!input || source.dtype() != DType::i32) continue;
      LabelRule rule{use.range, use.lenient};
      if (graph.storage(use.labels) != source) rule.elements = arriving_elements(graph, path, source);
      if (std::ranges::count(rule.elements, false) == 0) rule.elements.clear();
      std::vector<LabelRule>& rules = uses.labels[input->name];
      if (std::ranges::find(rules, rule) == rules.end()) rules.push_back(std::move(rule));
    }
  }
}

void add_sources(const Graph& graph, Value value, std::set<std::string>& names) {
  for (const auto& [id, ancestor] : ancestors(graph, value, [](const Node&) { return true; })) {
    if (const State* input = input_at(graph, ancestor)) names.insert(input->name);
    const int state = graph.info(ancestor).state;
    if (state < 0 || graph.states()[state].role != Role::control) continue;
    for (const BatchTotal& total : graph.batch_totals()) {
      if (total.state.name == graph.states()[state].name) add_sources(graph, total.source, names);
    }
  }
}

}  // namespace

void add_input_uses(const Graph& graph, const ModelResult& result, InputUses& uses) {
  add_label_rules(graph, uses);
  if (graph.settings.training) return;
  for (const NamedValue& output : result.outputs) add_sources(graph, output.value, uses.sources[output.name]);
}

}  // namespace snug
