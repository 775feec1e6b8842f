#include "snug/runtime/ir/graph.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/runtime/ir/loop_op.h"

namespace snug {

// Values point here, and not at their graph. Anchors are used again but never freed, so a Value that has outlived its
// graph finds another generation instead of freed memory.
struct GraphAnchor {
  Graph* graph = nullptr;
  std::atomic<uint32_t> generation = 0;
  GraphAnchor* next_spare = nullptr;
};

namespace {

std::mutex spare_anchors_mutex;
GraphAnchor* spare_anchors = nullptr;

GraphAnchor* take_anchor() {
  const std::lock_guard lock(spare_anchors_mutex);
  return spare_anchors ? std::exchange(spare_anchors, spare_anchors->next_spare) : new GraphAnchor;
}

[[noreturn]] void refuse_kept() {
  reject("a Value or Scope was kept from another trace; each is valid only during the call of the model that made it");
}

void check_extents(const Shape& shape) {
  double elements = 1;
  for (const int64_t extent : shape) {
    if (extent < 1) reject("the shape {} is empty", to_string(shape));
    elements *= static_cast<double>(extent);
  }
  if (elements > static_cast<double>(kMostElements))
    reject("the shape {} has more than 2^42 elements", to_string(shape));
}

std::string make_label(const std::string& scope, std::string_view name) {
  return scope.empty() ? std::string(name) : fmt::format("{}: {}", scope, name);
}

std::string parent_of(const std::string& scope) {
  const size_t dot = scope.rfind('.');
  return dot == std::string::npos ? "" : scope.substr(0, dot);
}

}  // namespace

std::string Node::label() const { return make_label(scope, op->name()); }

Graph::Graph(TraceSettings settings) : settings(settings), anchor_(take_anchor()), generation_(anchor_->generation) {
  anchor_->graph = this;
}

Graph::~Graph() {
  ++anchor_->generation;
  const std::lock_guard lock(spare_anchors_mutex);
  anchor_->next_spare = std::exchange(spare_anchors, anchor_);
}

Graph& Graph::of(Value value) {
  if (!value) reject("an op was given an empty Value");
  if (value.anchor_->generation != value.generation_) refuse_kept();
  return *value.anchor_->graph;
}

const ValueInfo& Graph::info(Value value) const {
  if (&of(value) != this) refuse_kept();
  return values_[id(value)];
}

std::vector<Value> Graph::add(std::shared_ptr<const Op> op, std::vector<Value> inputs, const std::string& given) {
  if (sealed_) refuse_kept();
  const std::string& scope = given.empty() ? default_scope : given;
  for (const Value input : inputs) {
    if (!owns(input)) reject("{}: a Value is empty, or kept from another trace", make_label(scope, op->name()));
  }
  const Traits traits = op->traits();
  const std::string block = scope.empty() ? block_of(inputs) : parent_of(scope);
  Node node{std::move(op), scope.empty() ? block : scope, std::move(inputs), {}};
  if (node.scope.empty()) node.scope = landmark_before(node.inputs);
  for (Value& input : node.inputs) {
    if (traits.any_order || info(input).type.order.empty()) continue;
    Value& copy = standard_copies_[id(input)];
    input = copy = copy ? copy : in_order(input, standard_order(info(input).type.rank()), node.scope);
  }
  std::vector<TensorType> types;
  try {
    if (std::ssize(nodes_) >= kMostOps) reject("the graph has more than {} ops, with its gradients", kMostOps);
    types = node.op->infer(types_of(node.inputs));
    for (const TensorType& type : types) check_extents(type.shape);
  } catch (const InputError& error) {
    reject("{}: {}", node.label(), error.what());
  }

  const auto reads = [&](Samples samples) {
    return std::any_of(node.inputs.begin(), node.inputs.end(), [&](Value v) { return info(v).samples == samples; });
  };
  const Samples inherited = reads(Samples::leading_axis) ? Samples::leading_axis
                            : reads(Samples::summed)     ? Samples::summed
                                                         : Samples::none;
  for (size_t i = 0; i < types.size(); ++i) {
    const int state = traits.writes_state ? info(node.inputs[i]).state : -1;
    // A pass that has taken the latest write away may make it again.
    if (traits.writes_state && (state < 0 || (latest_[state] != node.inputs[i] && producer(latest_[state])))) {
      fail("{}: output {} replaces a value that is not a state's latest", node.label(), i);
    }
    const Samples samples = traits.writes_state ? info(node.inputs[i]).samples : traits.samples.value_or(inherited);
    node.outputs.push_back(
        add_value({.type = std::move(types[i]), .samples = samples, .state = state, .block = block}));
    if (state >= 0) latest_[state] = node.outputs.back();
  }
  restore(std::move(node));
  return nodes_.back().outputs;
}

Value Graph::state(const State& state) {
  if (const auto known = state_by_name_.find({state.role, state.name}); known != state_by_name_.end()) {
    const TensorType& first = states_[known->second].type;
    if (first != state.type) {
      reject("{}: declared as {} {} and again as {} {}", state.name, to_string(first.dtype), to_string(first.shape),
             to_string(state.type.dtype), to_string(state.type.shape));
    }
    return latest_[known->second];
  }
  if (sealed_) refuse_kept();
  // Files and Trainer::weight know both kinds by their names alone.
  if ((state.role == Role::parameter && state_by_name_.contains({Role::statistic, state.name})) ||
      (state.role == Role::statistic && state_by_name_.contains({Role::parameter, state.name}))) {
    reject("{}: a parameter and a running statistic cannot share a name", state.name);
  }
  try {
    check_extents(state.type.shape);
  } catch (const InputError& error) {
    reject("{}: {}", state.name, error.what());
  }
  const int index = static_cast<int>(states_.size());
  const bool per_sample = state.role == settings.input_role && state.name != kPieceInfo;
  state_by_name_[{state.role, state.name}] = index;
  states_.push_back(state);
  latest_.push_back(add_value(
      {.type = state.held_type(), .samples = per_sample ? Samples::leading_axis : Samples::none, .state = index}));
  return latest_.back();
}

void Graph::seal() {
  sealed_ = true;
  state_by_name_.clear();
  latest_ = std::vector<Value>();
  nodes_.shrink_to_fit();
  values_.shrink_to_fit();
  states_.shrink_to_fit();
}

Value Graph::piece_info() {
  return state({.role = settings.input_role, .name = kPieceInfo, .type = {{sizeof(PieceInfo)}, DType::u8}});
}

Value Graph::batch_total(Value per_piece) {
  const auto* mode = settings.training ? "training" : "evaluation";
  const auto earlier = std::count_if(batch_totals_.begin(), batch_totals_.end(),
                                     [&](const BatchTotal& total) { return total.state.name.starts_with(mode); });
  batch_totals_.push_back({per_piece, {.name = fmt::format("{} total {}", mode, earlier), .type = type_of(per_piece)}});
  return state(batch_totals_.back().state);
}

const Node* Graph::producer(Value value) const {
  const int index = info(value).producer;
  return index < 0 ? nullptr : &nodes_[index];
}

Value Graph::storage(Value value) const {
  const Node* node = producer(value);
  return node && node->op->traits().view ? storage(node->inputs[0]) : value;
}

void Graph::limit_labels(Value labels, LabelRange range, bool lenient) {
  if (sealed_) refuse_kept();
  const int state = info(storage(labels)).state;
  label_uses_.push_back({labels, range, lenient});
  if (state < 0 || labels.dtype() != DType::i32) return;
  // An input that several ops read may hold only what all of them take.
  LabelRange other = states_[state].labels.value_or(range);
  if (lenient) range.ignored = other.ignored;
  if (other.classes < range.classes) std::swap(range, other);
  if (range.ignored != other.ignored && (range.ignored < 0 || range.ignored >= other.classes)) range.ignored = 0;
  states_[state].labels = range;
}

void Graph::redeclare(const State& state) {
  const int index = state_by_name_.at({state.role, state.name});
  values_[id(latest_[index])].type = state.held_type();
  states_[index] = state;
}

std::vector<Node> Graph::take_nodes() {
  for (ValueInfo& value : values_) value.producer = -1;
  casts_.clear();
  standard_copies_.clear();
  std::vector<Node> nodes = std::exchange(nodes_, {});
  nodes_.reserve(nodes.size());
  return nodes;
}

void Graph::restore(Node node) {
  for (const Value output : node.outputs) values_[id(output)].producer = static_cast<int>(nodes_.size());
  nodes_.push_back(std::move(node));
}

Value Graph::add_value(ValueInfo info) {
  values_.push_back(std::move(info));
  return value_at(value_count() - 1);
}

// The newest input's block, unless another input's encloses it: "layer2.0" rather than "layer2.0.downsample".
std::string Graph::block_of(std::vector<Value> inputs) const {
  std::erase_if(inputs, [&](Value input) { return !owns(input); });
  const auto older = [&](Value a, Value b) { return info(a).producer < info(b).producer; };
  std::string block = info(*std::max_element(inputs.begin(), inputs.end(), older)).block;
  for (const Value input : inputs) {
    if (block.starts_with(info(input).block + '.')) block = info(input).block;
  }
  return block;
}

std::string Graph::landmark_before(const std::vector<Value>& inputs) const {
  constexpr std::string_view kAfter = "after ";
  const auto name_of = [&](Value value) -> std::string {
    if (const Node* maker = producer(value)) return maker->scope;
    const State* state = info(value).state < 0 ? nullptr : &states_[info(value).state];
    return state && (state->role == Role::parameter || samples_of(value) == Samples::leading_axis) ? state->name : "";
  };
  const std::string name = name_of(std::ranges::max(
      inputs, {}, [&](Value input) { return std::pair(!name_of(input).empty(), info(input).producer); }));
  return name.empty() || name.starts_with(kAfter) ? name : std::string(kAfter) + name;
}

TensorType type_of(Value value) { return Graph::of(value).info(value).type; }

std::vector<TensorType> types_of(const std::vector<Value>& values) {
  std::vector<TensorType> types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(Graph::of(value).info(value).type);
  return types;
}

Samples samples_of(Value value) { return Graph::of(value).info(value).samples; }

void reject_op(const std::string& scope, std::string_view name, const std::vector<Value>& inputs,
               const std::string& reason) {
  reject("{}: {}", make_label(scope.empty() ? Graph::of(inputs[0]).block_of(inputs) : scope, name), reason);
}

}  // namespace snug
