#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

namespace snug {

struct Node {
  std::shared_ptr<const Op> op;
  std::string scope;
  std::vector<Value> inputs;
  std::vector<Value> outputs;

  /// "layer1.0.conv1: conv2d"
  std::string label() const;
};

struct ValueInfo {
  TensorType type;
  Samples samples = Samples::none;
  int producer = -1;  // a node's index; -1 for a state as the program finds it
  int state = -1;     // the state whose memory holds this value, or -1
  std::string block;  // the scope in which an op that is given none takes this value
};

struct TraceSettings {
  int64_t samples = 1;
  DType precision = DType::f32;
  bool training = true;
  bool freeze_norm = false;
  Role input_role = Role::input;
  bool halve_images = false;  // each side of every image and mask input, so that a refusal can price a smaller one
  int ranks = 1;
};

/// A denominator: `source` summed over the whole batch before the first piece, and then read from `state`.
struct BatchTotal {
  Value source;
  State state;
};

/// An op takes these integers for classes or places.
struct LabelUse {
  Value labels;
  LabelRange range;
  bool lenient = false;  // it also passes over what any other use of the same input ignores
};

/// Ops over immutable values, in a valid order.
class Graph {
 public:
  explicit Graph(TraceSettings settings = {});
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Throws InputError if that graph is gone.
  static Graph& of(Value value);
  static Graph& of(const Scope& scope) { return of(scope.trace_); }
  static int id(Value value) { return value.id_; }

  Scope root() { return {value_at(-1), ""}; }
  bool owns(Value value) const { return value == value_at(id(value)); }
  /// From now on it refuses new nodes and states, which only a Value that the model has kept could bring. It frees what
  /// adding them took.
  void seal();

  /// Appends a node. With no scope given it takes its inputs' block. Inputs are put in the order that the op needs.
  std::vector<Value> add(std::shared_ptr<const Op> op, std::vector<Value> inputs, const std::string& given = "");
  /// Declares a state, and returns the latest value written to it.
  Value state(const State& state);
  Value piece_info();
  /// The sum of `per_piece` over the whole batch.
  Value batch_total(Value per_piece);
  /// `value` in another float type, cast once however many ask.
  Value& cached_cast(Value value) { return casts_[id(value)]; }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<State>& states() const { return states_; }
  const std::vector<BatchTotal>& batch_totals() const { return batch_totals_; }
  int value_count() const { return static_cast<int>(values_.size()); }
  const std::vector<LabelUse>& label_uses() const { return label_uses_; }
  const ValueInfo& info(Value value) const;
  /// The node that makes `value`, or null. Adding a node invalidates the pointer.
  const Node* producer(Value value) const;
  /// The value whose bytes `value` views, or itself.
  Value storage(Value value) const;
  /// The scope of an op on `inputs` that is given none.
  std::string block_of(std::vector<Value> inputs) const;

  /// Has each batch checked, as far as `labels` are elements of an input.
  void limit_labels(Value labels, LabelRange range, bool lenient = false);
  /// Changes how a state that nothing writes is stored. The caller replaces every reader.
  void redeclare(const State& state);

  /// For passes: empties the node list, which `restore` and `add` then refill in order.
  std::vector<Node> take_nodes();
  void restore(Node node);
  /// For a node that makes a value a second time.
  Value twin_of(Value value) { return add_value(info(value)); }

  TraceSettings settings;
  /// Set once the backward pass has begun. A gradient rule's sums and means over samples cover the piece alone.
  bool differentiating = false;
  /// If not empty, the scope of each new op that is given none.
  std::string default_scope;

 private:
  Value value_at(int id) const { return {anchor_, generation_, id}; }
  Value add_value(ValueInfo info);
  /// "after conv1", by which a user finds an op that has neither a scope nor a block.
  std::string landmark_before(const std::vector<Value>& inputs) const;

  GraphAnchor* anchor_;
  uint32_t generation_;
  bool sealed_ = false;
  std::vector<Node> nodes_;
  std::vector<ValueInfo> values_;
  std::vector<State> states_;
  std::vector<Value> latest_;  // by state
  std::map<std::pair<Role, std::string>, int> state_by_name_;
  std::vector<BatchTotal> batch_totals_;
  std::vector<LabelUse> label_uses_;
  std::map<int, Value> casts_;
  std::map<int, Value> standard_copies_;
};

TensorType type_of(Value value);
std::vector<TensorType> types_of(const std::vector<Value>& values);
Samples samples_of(Value value);

/// Appends `op` to its inputs' graph.
template <typename OpType>
std::vector<Value> emit_all(OpType op, const std::vector<Value>& inputs, const std::string& scope = "") {
  return Graph::of(inputs.front()).add(std::make_shared<OpType>(std::move(op)), inputs, scope);
}

template <typename OpType>
Value emit(OpType op, const std::vector<Value>& inputs, const std::string& scope = "") {
  return emit_all(std::move(op), inputs, scope).front();
}

/// Throws an InputError for the op `name` on `inputs`, in the form that shape inference uses.
[[noreturn]] void reject_op(const std::string& scope, std::string_view name, const std::vector<Value>& inputs,
                            const std::string& reason);

/// The op that makes `value`, if it is an `OpType`.
template <typename OpType>
const OpType* made_by(Value value) {
  const Node* node = Graph::of(value).producer(value);
  return node ? dynamic_cast<const OpType*>(node->op.get()) : nullptr;
}

}  // namespace snug
