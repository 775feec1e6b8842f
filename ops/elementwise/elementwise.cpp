#include "snug/ops/elementwise/elementwise.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "snug/ops/checks.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/runtime/ir/tile.h"

namespace snug {

Elementwise::Elementwise(Form form) : form_(std::move(form)), reads_piece_(reads_piece(form_.value)) {
  form_.traits.any_order = form_.traits.wide_gradient = true;
  form_.traits.samples_apart = !reads_piece_ && !form_.result;
  form_.traits.stops_gradient |= is_comparison(form_.value.term().kind);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  for (int back = 1; back <= std::ssize(shorter); ++back) {
    int64_t& extent = result.end()[-back];
    const int64_t other = shorter.end()[-back];
    if (extent != other && extent != 1 && other != 1) reject("{} and {} differ", to_string(a), to_string(b));
    extent = std::max(extent, other);
  }
  return result;
}

// The result lies as its largest input does, so that the two are read and written in step.
std::vector<TensorType> Elementwise::infer(Types inputs) const {
  if (form_.result) return {*form_.result};
  inputs = inputs.first(inputs.size() - (reads_piece_ ? 1 : 0));
  Shape shape = inputs[0].shape;
  for (const TensorType& input : inputs) {
    if (input.shape != shape) shape = broadcast_shapes(shape, input.shape);
  }
  const TensorType& lead = *std::ranges::max_element(inputs, {}, [](const TensorType& input) {
    return std::tuple(input.rank(), input.elements(), input.order.empty());
  });
  return {TensorType::ordered(std::move(shape), form_.dtype.value_or(inputs[0].dtype), lead.axes())};
}

std::shared_ptr<const Loop> Elementwise::loop(Types inputs) const {
  const std::vector<TensorType> result = infer(inputs);
  return broadcast_loop(result[0], inputs, {form_.value}, result);
}

std::optional<TileRecipe> Elementwise::tile(const Node& node, const AxisPart& part) const {
  TileRecipe tile{.inputs = same_parts(node, part)};
  if (!reads_piece_ && !form_.result) return tile;
  const TensorType result = type_of(node.outputs[0]);
  // A draw follows from the element's place in the whole tensor, so that tiles change no mask.
  bool counts_samples = false;
  const auto placed = [&](const Scalar& x) -> std::optional<Scalar> {
    counts_samples |= x.term().kind == Primitive::real;
    if (x.term().kind != Primitive::draw) return std::nullopt;
    Scalar::Term draw = x.term();
    if (draw.whole_strides.empty()) draw.whole_strides = TensorType{result.shape}.strides();
    draw.first_place += part.stretch.first * draw.whole_strides[part.axis];
    return leaf(draw);
  };
  Form form = form_;
  if (reads_piece_) form.value = substitute(form.value, placed);
  for (Scalar& slope : form.slopes) slope = reads_piece_ ? substitute(slope, placed) : slope;
  if (counts_samples && part.axis == 0) return std::nullopt;
  if (form.result) form.result = with_extent(result, part.axis, part.stretch.count);
  tile.op = std::make_shared<Elementwise>(std::move(form));
  return tile;
}

void Elementwise::gradient(Backprop& step) const {
  std::vector<Value> tensors = Graph::of(step.output()).producer(step.output())->inputs;
  if (reads_piece_) tensors.pop_back();
  const auto count = static_cast<int>(tensors.size());
  tensors.insert(tensors.end(), {step.output(), step.gradient()});
  const auto from_result = [&](const Scalar& x) {
    const bool is_result = &x.term() == &form_.value.term() && !x.term().arguments.empty();
    return is_result ? std::optional(operand_at(count)) : std::nullopt;
  };

  // The smaller operands come last, and go first, so that the first one's gradient can take the incoming one's place.
  for (int by = count; by-- > 0;) {
    if (!step.wants(by)) continue;
    const Scalar slope = substitute(form_.slopes.empty() ? derivative(form_.value, by) : form_.slopes[by], from_result);
    // A factor of 0 still gives its weight a gradient.
    if (is_number(slope, 0) && form_.traits.linearity == Linearity::none) continue;
    const TensorType type = type_of(tensors[by]);
    Value gradient = step.gradient();
    if (!is_number(slope, 1)) {
      const DType dtype = type.elements() < type_of(gradient).elements() ? DType::f32 : type.dtype;
      gradient =
          emit_formula({form_.name + "_gradient",
                        is_number(slope, 0) ? operand_at(count + 1) * 0 : carry(operand_at(count + 1), slope), dtype},
                       tensors, step.scope());
    }
    step.set(by, sum_to_shape(gradient, type.shape, step.scope()));
  }
}

Scalar activate(const Activation& activation, const Scalar& x) {
  if (!activation) return x;
  const Scalar capped = std::isinf(activation.ceiling) ? x : where(x > activation.ceiling, activation.ceiling, x);
  return where(x < activation.floor, activation.floor, capped);
}

Scalar where_it_passes(const Activation& activation, const Scalar& x, const Scalar& gradient) {
  if (!activation) return gradient;
  const Scalar below = std::isinf(activation.ceiling) ? gradient : where(x >= activation.ceiling, 0, gradient);
  return where(x <= activation.floor, 0, below);
}

namespace {

// Its slope is written from the result, so that the input need not be kept.
Elementwise::Form relu_form(const Activation& activation) {
  const Scalar y = activate(activation, operand_at(0));
  return {std::isinf(activation.ceiling) ? "relu" : "relu6",
          y,
          {},
          {.any_float = true, .fits_half = true},
          {where_it_passes(activation, y, 1)}};
}

}  // namespace

Relu::Relu(Activation activation) : Elementwise(relu_form(activation)), activation(activation) {}

Value emit_formula(Elementwise::Form form, const std::vector<Value>& tensors, const std::string& scope) {
  const std::set<int> read = operands_of(form.value);
  std::vector<Value> inputs;
  inputs.reserve(read.size() + 1);
  for (const int operand : read) inputs.push_back(tensors[operand]);
  if (inputs.size() < tensors.size()) {
    form.value = substitute(form.value, [&](const Scalar& x) -> std::optional<Scalar> {
      if (x.term().kind != Primitive::operand) return std::nullopt;
      return operand_at(static_cast<int>(std::distance(read.begin(), read.find(x.term().operand))));
    });
  }
  if (reads_piece(form.value)) inputs.push_back(Graph::of(tensors[0]).piece_info());
  return emit(Elementwise(std::move(form)), inputs, scope);
}

Value emit_cast(Value x, DType dtype, const std::string& scope) {
  if (x.dtype() == dtype) return x;
  const Traits traits{.linearity = Linearity::all_inputs, .moves = true, .casts = true};
  return emit(Elementwise({"cast", operand_at(0), dtype, traits}), {x}, scope);
}

Value emit_add(Value a, Value b, const std::string& scope) {
  const Traits traits{.linearity = Linearity::all_inputs, .adds = true, .fits_half = true};
  const DType dtype = a.dtype() == b.dtype() ? a.dtype() : DType::f32;
  return emit(Elementwise({"add", operand_at(0) + operand_at(1), dtype, traits}), {a, b}, scope);
}

Value as_integers(Value x) {
  if (x.dtype() == DType::i32) return x;
  const Scalar bits = compute(Primitive::to_integer, {operand_at(0)});
  return emit(Elementwise({"as_integers", bits, DType::i32, {.stops_gradient = true, .moves = true}}), {x});
}

bool adds_equal_shapes(const Node& node) {
  const auto alike = [&](Value input) { return type_of(input) == type_of(node.outputs[0]); };
  return node.op->traits().adds && node.inputs.size() == 2 && std::ranges::all_of(node.inputs, alike);
}

Value cast_source(Value value) {
  const Node* node = Graph::of(value).producer(value);
  return node && node->op->traits().casts ? node->inputs[0] : Value();
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (!TensorType{.dtype = dtype}.is_float())
    reject_op("", "cast", {x}, fmt::format("gives only fp32, fp16 or bf16, not {}", to_string(dtype)));
  // Only FP32 is narrowed, so an input of integers is never taken for one that could be stored in 16 bits.
  if (is_half(dtype) && x.dtype() != DType::f32) return cast(cast(x, DType::f32), dtype);
  Graph& graph = Graph::of(x);
  Value& known = graph.cached_cast(x);
  if (!known || known.dtype() != dtype) {
    const int state = graph.info(x).state;
    const bool parameter = state >= 0 && graph.states()[state].role == Role::parameter;
    known = emit_cast(x, dtype, parameter ? graph.states()[state].name : "");
  }
  return known;
}

}  // namespace snug
