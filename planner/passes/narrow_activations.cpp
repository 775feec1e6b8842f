#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// By value: whether a 16-bit product reads something made from it. A loss is not, and so stays in FP32.
std::vector<bool> find_activations(const Graph& graph) {
  std::vector<bool> feeds(graph.value_count());
  for (size_t i = graph.nodes().size(); i-- > 0;) {
    const Node& node = graph.nodes()[i];
    const bool is_product = node.op->flops() > 0 && is_half(node.outputs[0].dtype());
    if (!is_product && std::ranges::none_of(node.outputs, [&](Value v) { return feeds[Graph::id(v)]; })) continue;
    for (const Value input : node.inputs) feeds[Graph::id(input)] = true;
  }
  return feeds;
}

class Narrower {
 public:
  explicit Narrower(Graph& graph) : graph_(graph), activations_(find_activations(graph)) {}

  std::vector<Value> operator()(const Node& node, const Readers& /*readers*/) {
    const Traits traits = node.op->traits();
    if (const auto found = widened_.find(Graph::id(node.inputs[0]));
        traits.casts && found != widened_.end() && found->second.dtype == node.outputs[0].dtype())
      return {narrowed(node.inputs[0])};
    const bool is_activation = std::ranges::any_of(node.outputs, [&](Value v) { return activations_[Graph::id(v)]; });
    const bool keeps_operands = traits.fits_half && traits.linearity != Linearity::all_inputs &&
                                !(traits.linearity == Linearity::one_input && node.inputs.size() == 1);
    const bool goes_on = is_activation && goes_on_from_narrowed(node);
    std::vector<Value> inputs = node.inputs;
    for (Value& input : std::span(inputs).first(!is_activation ? 0 : traits.any_float ? 1 : inputs.size())) {
      const auto found = widened_.find(Graph::id(input));
      // A gradient works a value out again from a single source, and so keeps no copy of it.
      if (found == widened_.end() || !(traits.any_float || goes_on || (keeps_operands && !found->second.source)))
        continue;
      input = narrowed(input);
    }
    if (inputs == node.inputs) {
      note(node.outputs[0], traits, inputs);
      return {};
    }
    std::vector<Value> results =
        goes_on ? std::vector{emit_add(inputs[0], inputs[1], node.scope)} : graph_.add(node.op, inputs, node.scope);
    note(results[0], traits, inputs);
    for (size_t i = 0; i < results.size(); ++i) {
      const Value narrow = results[i];
      results[i] = in_order(emit_cast(narrow, node.outputs[i].dtype(), node.scope), type_of(node.outputs[i]).axes());
      if (results[i].dtype() != narrow.dtype()) widened_[Graph::id(results[i])] = {narrow.dtype(), narrow};
    }
    return results;
  }

 private:
  // An FP32 value that 16 bits would hold.
  struct Widened {
    DType dtype;
    Value source;  // the one 16-bit tensor that it is made from, if there is only one
  };

  // One copy serves all readers, also those that read it through a view.
  Value narrowed(Value x) {
    Value& copy = narrowed_[Graph::id(x)];
    if (copy) return copy;
    const Node maker = *graph_.producer(x);
    if (made_by<View>(x) && widened_.contains(Graph::id(maker.inputs[0])))
      return copy = graph_.add(maker.op, {narrowed(maker.inputs[0])}, maker.scope)[0];
    return copy = cast_source(x) ? cast_source(x) : cast(x, widened_.at(Graph::id(x)).dtype);
  }

  // Whether it adds to a value that another op has read narrowed. A residual stream would otherwise stay in FP32 from
  // its first scaled branch on, and be kept in both types.
  bool goes_on_from_narrowed(const Node& node) const {
    const auto fits = [&](Value x) {
      return x.shape() == node.outputs[0].shape() && (is_half(x.dtype()) || widened_.contains(Graph::id(x)));
    };
    return node.op->traits().adds && node.inputs.size() == 2 && std::ranges::all_of(node.inputs, fits) &&
           std::ranges::any_of(node.inputs, [&](Value x) { return narrowed_.contains(Graph::id(x)); });
  }

  void note(Value output, const Traits& traits, const std::vector<Value>& inputs) {
    if (!(traits.fits_half || traits.view || (traits.moves && !traits.casts))) return;
    if (output.dtype() != DType::f32 || samples_of(output) != Samples::leading_axis) return;
    std::optional<Widened> result;
    for (const Value input : inputs) {
      const bool broadcast = type_of(input).elements() < type_of(output).elements() && !traits.moves;
      if (broadcast || samples_of(input) != Samples::leading_axis) continue;
      const auto found = widened_.find(Graph::id(input));
      if (found == widened_.end() && !is_half(input.dtype())) return;
      const Widened own = found == widened_.end() ? Widened{input.dtype(), input} : found->second;
      if (result && result->dtype != own.dtype) return;
      result = {own.dtype, !result || result->source == own.source ? own.source : Value()};
    }
    if (result) widened_[Graph::id(output)] = *result;
  }

  Graph& graph_;
  std::vector<bool> activations_;
  std::map<int, Widened> widened_;
  std::map<int, Value> narrowed_;
};

}  // namespace

void narrow_activations(Graph& graph) { rewrite(graph, Narrower(graph)); }

}  // namespace snug
