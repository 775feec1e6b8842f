#include "snug/planner/passes/piece_graphs.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/ops.h"
#include "snug/ops/optimizer/loss_scale.h"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/planner/passes/coupling.h"
#include "snug/planner/passes/differentiate.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

bool holds_bf16(const Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(),
                     [](const Node& node) { return node.outputs[0].dtype() == DType::bf16; });
}

// Adds values to states over the pieces, all in one launch.
class Accumulation {
 public:
  // Accumulating widens a value and reads a part of one anyway, so the ops that only do that are passed over.
  void add(const State& state, Value value) {
    int64_t first = 0;
    while (const Node* source = Graph::of(value).producer(value)) {
      const auto* section = made_by<Section>(value);
      const int64_t skipped = section ? section->stretch.first * type_of(value).elements() / value.shape()[0] : 0;
      const bool is_part = section && section->axis == 0 && skipped % kPartAlignment == 0;
      const Traits traits = source->op->traits();
      if (!is_part && !(state.role == Role::gradient && (traits.casts || traits.view))) break;
      if (!type_of(source->inputs[0]).order.empty()) break;
      first += skipped;
      value = source->inputs[0];
    }
    firsts_.push_back(first);
    states_.push_back(Graph::of(value).state(state));
    values_.push_back(value);
  }
  /// Whether a part of the last value is still to come.
  bool is_partial() const {
    int64_t taken = 0;
    for (size_t i = 0; i < values_.size(); ++i)
      taken += values_[i] == values_.back() ? type_of(states_[i]).elements() : 0;
    return taken < type_of(values_.back()).elements();
  }
  void emit(const std::string& scope) const {
    if (states_.empty()) return;
    std::vector<Value> inputs = states_;
    inputs.insert(inputs.end(), values_.begin(), values_.end());
    inputs.push_back(Graph::of(inputs[0]).piece_info());
    emit_all(Accumulate(firsts_), inputs, scope);
  }

 private:
  std::vector<Value> states_;
  std::vector<Value> values_;
  std::vector<int64_t> firsts_;
};

void accumulate(const State& state, Value value) {
  Accumulation one;
  one.add(state, value);
  one.emit(state.name);
}

Value total_loss(const ModelResult& result) {
  Value total;
  for (const auto& [name, loss] : result.losses) {
    if (!loss.shape().empty())
      reject("the loss '{}' is {}, not a scalar; take its mean", name, to_string(loss.shape()));
    total = total ? total + cast(loss, DType::f32) : cast(loss, DType::f32);
  }
  return total ? part_of(total) : total;
}

void keep_output(const NamedValue& output, int64_t batch) {
  Graph& graph = Graph::of(output.value);
  State state{.role = Role::output, .name = output.name, .type = {output.value.shape()}};
  if (samples_of(output.value) == Samples::leading_axis) {
    state.type.shape[0] = batch;
    state.per_sample = true;
    emit(Collect(), {graph.state(state), output.value, graph.piece_info()}, output.name);
  } else if (samples_of(output.value) == Samples::summed) {
    accumulate(state, output.value);
  } else {
    emit(Assign(), {graph.state(state), cast(output.value, DType::f32)}, output.name);
  }
}

void keep_loss_parts(const ModelResult& result) {
  std::map<std::string, ModelResult> by_name;
  for (const NamedValue& part : result.losses) by_name[part.name].losses.push_back(part);
  Accumulation all;
  for (const auto& [name, parts] : by_name) all.add({.name = std::string(kLossPart) + name}, total_loss(parts));
  all.emit("parts of the loss");
}

// For each name that is no output: the result of the last op that was given that scope.
std::vector<NamedValue> watched_layers(const Graph& graph, const ModelResult& result,
                                       const std::vector<std::string>& names) {
  std::vector<NamedValue> layers;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    if (std::ranges::count(result.outputs, name, &NamedValue::name) > 0) continue;
    const auto last = std::find_if(graph.nodes().rbegin(), graph.nodes().rend(), [&](const Node& node) {
      return node.scope == name && graph.info(node.outputs[0]).block != name && !node.op->traits().writes_state;
    });
    if (last == graph.nodes().rend()) reject("cannot watch '{}': the model has no such output or layer", name);
    layers.push_back({name, last->outputs[0]});
  }
  return layers;
}

// Of the largest input's sample, rounded down to a power of two. A mean spreads the gradient over all those pixels, and
// with the usual loss scale each one's share would underflow in FP16.
float megapixels_of(const Graph& graph) {
  constexpr int64_t kMostMegapixels = 1024;
  int64_t most = 1;
  for (const State& input : graph.states()) {
    const Shape& shape = input.type.shape;
    if (input.role == Role::input && shape.size() > 2)
      most = std::max(most, input.type.elements() / (shape[0] * shape[1]) >> 20);
  }
  return static_cast<float>(std::bit_floor<uint64_t>(std::min(most, kMostMegapixels)));
}

std::vector<State> trained_parameters(const Graph& graph, const std::vector<std::string>& frozen) {
  std::vector<State> trained;
  std::copy_if(graph.states().begin(), graph.states().end(), std::back_inserter(trained),
               [](const State& state) { return state.role == Role::parameter && !state.frozen; });
  for (const std::string& prefix : frozen) {
    if (!has_parameter_under(graph, prefix))
      reject("cannot freeze '{}': the model has no parameter under that name", prefix);
  }
  for (const std::string& prefix : frozen)
    std::erase_if(trained, [&](const State& s) { return is_under(s.name, prefix); });
  return trained;
}

}  // namespace

bool has_parameter_under(const Graph& graph, const std::string& prefix) {
  return std::any_of(graph.states().begin(), graph.states().end(),
                     [&](const State& state) { return state.role == Role::parameter && is_under(state.name, prefix); });
}

State loss_state() { return {.name = kLoss}; }

State loss_scale_state(const Request& request) {
  return {.name = kLossScale,
          .init = Init::constant(request.precision() == DType::f16 ? request.options.loss_scale : 1)};
}

Forward trace_forward(const Request& request, int64_t samples, bool training) {
  const PlanOptions& options = request.options;
  const auto graph =
      std::make_shared<Graph>(TraceSettings{samples, request.precision(), training, options.freeze_norm});
  const ModelResult result = request.model(graph->root());

  const std::vector<NamedValue> inner = watched_layers(*graph, result, options.watch);
  const Value loss = total_loss(result);
  if (training && !loss) reject("the model returns no loss, so it cannot be trained");
  if (loss) accumulate(loss_state(), loss);
  if (result.losses.size() > 1) keep_loss_parts(result);
  for (const NamedValue& output : inner) keep_output(output, request.rank_batch());
  for (const NamedValue& output : result.outputs) {
    if (!training || std::count(options.watch.begin(), options.watch.end(), output.name) > 0) {
      keep_output(output, request.rank_batch());
    }
  }
  prune(*graph);
  if (!request.device.runs_bf16() && holds_bf16(*graph)) {
    reject("BF16 needs a GPU of compute capability 8.0 or later, and {} has {:.1f}; use FP16",
           request.device.description, request.device.architecture / 10.0);
  }

  const auto joined = std::ranges::find(graph->nodes(), kWholeBatch, [](const Node& node) { return node.op->name(); });
  if (joined == graph->nodes().end()) return {graph, find_coupling(*graph)};
  if (samples < options.batch) {
    reject("{}: each sample's result depends on the whole batch, so it cannot be split {}", joined->label(),
           request.ranks() > 1 ? "among ranks" : "into micro-batches; leave out the options that ask for them");
  }
  return {graph, joined->label()};
}

void append_backward(Graph& graph, const Request& request) {
  const std::vector<State> trained = trained_parameters(graph, request.options.freeze);
  std::vector<Value> parameters(trained.size());
  std::transform(trained.begin(), trained.end(), parameters.begin(), [&](const State& s) { return graph.state(s); });
  const Value loss = graph.producer(graph.state(loss_state()))->inputs[1];

  // A large gradient is added at once, or with the other parts of its value, which frees it. The many tiny ones wait,
  // and share a launch.
  constexpr Bytes kTiny = 16_KiB;
  Accumulation tiny;
  Accumulation large;
  bool any = false;
  State scale = loss_scale_state(request);
  if (request.precision() == DType::f16) scale.init.amount *= megapixels_of(graph);
  differentiate(loss, graph.state(scale), parameters, [&](size_t index, Value gradient) {
    const State accumulator{.role = Role::gradient, .name = trained[index].name, .type = trained[index].type};
    const bool is_tiny = accumulator.type.bytes() <= kTiny;
    (is_tiny ? tiny : large).add(accumulator, gradient);
    if (!is_tiny && !large.is_partial()) std::exchange(large, {}).emit(accumulator.name);
    any = true;
  });
  if (!any) reject("the loss depends on no parameter that is trained");
  large.emit("gradients");
  tiny.emit("small gradients");
  prune(graph);
}

}  // namespace snug
