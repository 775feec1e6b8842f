#include "snug/planner/passes/written_attention.h"

#include <algorithm>
#include <cmath>

#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/reduce/softmax.h"
#include "snug/planner/passes/constant_values.h"

namespace snug {
namespace {

bool lies_row_major(Value value) {
  const TensorType type = type_of(value);
  return type == TensorType::ordered(type.shape, type.dtype, row_major_order(type.rank()));
}

// Whether its result is its input's elements in the same row-major sequence.
bool keeps_elements(const Node& node) {
  if (node.op->traits().casts || node.op->name() == "reorder") return true;
  return dynamic_cast<const View*>(node.op.get()) && lies_row_major(node.inputs[0]) && lies_row_major(node.outputs[0]);
}

// One of the arguments in an elementwise op's formula.
struct FormulaArgument {
  Value tensor;
  std::optional<float> number;

  FormulaArgument(const Node& node, const Scalar& argument) {
    if (argument.term().kind == Primitive::number) number = argument.term().number;
    if (argument.term().kind != Primitive::operand) return;
    tensor = node.inputs[argument.term().operand];
    if (type_of(tensor).elements() > 1) return;
    if (const auto values = constant_values(tensor)) number = values->front();
  }
};

// The same value without a positive factor that was applied before it was moved or cast, which then goes into `scale`.
Value unscaled(Value value, float& scale, const Readers& readers) {
  Graph& graph = Graph::of(value);
  if (!graph.producer(value) || !readers.only_one(value)) return {};
  const Node node = *graph.producer(value);
  if (node.op->traits().casts || node.op->name() == "reorder" || made_by<View>(value)) {
    const Value earlier = unscaled(node.inputs[0], scale, readers);
    return !earlier || node.op->traits().casts ? earlier : graph.add(node.op, {earlier}, node.scope)[0];
  }
  const auto* op = made_by<Elementwise>(value);
  const Primitive kind = op ? op->formula().term().kind : Primitive::number;
  if (kind != Primitive::multiply && kind != Primitive::divide) return {};
  FormulaArgument scaled(node, op->formula().term().arguments[0]);
  FormulaArgument factor(node, op->formula().term().arguments[1]);
  if (kind == Primitive::multiply && scaled.number) std::swap(scaled, factor);
  if (!scaled.tensor || !factor.number || !type_of(scaled.tensor).is_float()) return {};
  const TensorType source = type_of(scaled.tensor);
  const float whole = kind == Primitive::multiply ? scale * *factor.number : scale / *factor.number;
  if (!(whole > 0 && std::isfinite(whole)) || TensorType{source.shape, value.dtype(), source.order} != type_of(value))
    return {};
  scale = whole;
  return scaled.tensor;
}

class AttentionFinder {
 public:
  AttentionFinder(const ProductForm& mix, const Readers& readers) : mix_(mix), readers_(readers) {}

  std::optional<AttentionPattern> from_weights(Value weights) {
    AttentionPattern pattern;
    while (const Node* node = private_maker(weights)) {
      const TensorType type = type_of(weights);
      if (node->op->name() == "softmax") {
        const Axis along = dynamic_cast<const Softmax&>(*node->op).axis();
        const bool over_keys = along.extent == type.shape.back() && along.extent == mix_.depth;
        return over_keys && along.inner == type.strides().back() ? from_scores(node->inputs[0], pattern) : std::nullopt;
      }
      if (const auto* dropout = dynamic_cast<const Dropout*>(node->op.get()); dropout && !pattern.written.drops) {
        if (type.permuted() && type.shape[2] * type.shape[3] != mix_.rows * mix_.depth) break;
        pattern.written = {.drops = true, .heads_last = type.permuted(), .mask = dropout->mask};
      } else if (!keeps_elements(*node)) {
        break;
      }
      weights = node->inputs[0];
    }
    return std::nullopt;
  }

 private:
  const Node* private_maker(Value value) {
    return --steps_left_ >= 0 && readers_.only_one(value) ? Graph::of(value).producer(value) : nullptr;
  }

  // `later` holds what happens between these scores and the softmax.
  std::optional<AttentionPattern> from_scores(Value scores, AttentionPattern later) {
    const Node* node = private_maker(scores);
    if (!node || !(later.scale > 0 && std::isfinite(later.scale))) return std::nullopt;
    if (keeps_elements(*node)) return from_scores(node->inputs[0], std::move(later));
    if (const auto* product = dynamic_cast<const MatrixProduct*>(node->op.get())) {
      const ProductForm& f = product->form;
      const bool fits = f.count == mix_.count && f.rows == mix_.rows && f.columns == mix_.depth &&
                        f.depth == mix_.columns && node->inputs.size() == 2 && !f.left_transposed;
      later.dots = *node;
      return fits ? std::optional(later) : std::nullopt;
    }
    const auto* op = dynamic_cast<const Elementwise*>(node->op.get());
    if (!op) return std::nullopt;
    std::vector<FormulaArgument> arguments;
    for (const Scalar& argument : op->formula().term().arguments) arguments.emplace_back(*node, argument);
    for (size_t place = 0; place < arguments.size(); ++place) {
      const Value earlier = arguments[place].tensor;
      AttentionPattern pattern = later;
      if (!earlier || earlier.shape() != scores.shape()) continue;
      if (!take_step(op->formula().term().kind, arguments, place, pattern)) continue;
      if (auto found = from_scores(earlier, std::move(pattern))) return found;
    }
    return std::nullopt;
  }

  // Adds one op to the pattern, given the place of the scores among its arguments.
  static bool take_step(Primitive kind, const std::vector<FormulaArgument>& arguments, size_t place,
                        AttentionPattern& pattern) {
    const Shape shape = arguments[place].tensor.shape();
    if (kind == Primitive::where) {
      const std::optional<float> number = place > 0 ? arguments[3 - place].number : std::nullopt;
      if (!number || !arguments[0].tensor || *number > kHidingNumber || !(*number * pattern.scale < kHidingNumber / 16))
        return false;
      pattern.terms.insert(pattern.terms.begin(), {arguments[0].tensor, shape, 1, *number * pattern.scale, place == 2});
      return true;
    }
    if (arguments.size() != 2) return false;
    const FormulaArgument& other = arguments[1 - place];
    if (other.number && (kind == Primitive::multiply || (kind == Primitive::divide && place == 0))) {
      pattern.scale = kind == Primitive::multiply ? pattern.scale * *other.number : pattern.scale / *other.number;
      return true;
    }
    if (!other.tensor || !(kind == Primitive::add || (kind == Primitive::subtract && place == 0))) return false;
    pattern.terms.insert(pattern.terms.begin(),
                         {other.tensor, shape, kind == Primitive::add ? pattern.scale : -pattern.scale});
    return true;
  }

  ProductForm mix_;
  const Readers& readers_;
  int steps_left_ = 256;
};

}  // namespace

std::optional<AttentionPattern> find_attention(const Node& product, const Readers& readers) {
  const auto* mix = dynamic_cast<const MatrixProduct*>(product.op.get());
  if (!mix || product.inputs.size() != 2 || mix->form.left_transposed) return std::nullopt;
  std::optional<AttentionPattern> pattern = AttentionFinder(mix->form, readers).from_weights(product.inputs[0]);
  if (!pattern) return std::nullopt;
  for (Value& factor : pattern->dots.inputs) {
    if (const Value plain = unscaled(factor, pattern->scale, readers))
      factor = emit_cast(plain, factor.dtype(), pattern->dots.scope);
  }
  return pattern;
}

}  // namespace snug
