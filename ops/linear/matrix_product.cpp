#include "snug/ops/linear/matrix_product.h"

#include <algorithm>
#include <cmath>

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/linear/product_cpu.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

// Products run in the plan's precision, on a cast of the FP32 master weights.
Value as_factor(Value x, std::string_view reader) { return cast(whole(x, reader), Graph::of(x).settings.precision); }

void check_linear_input(Value x) {
  expect_float(type_of(x));
  axis_within_sample(x, -1);
}

Value emit_linear(Value x, Value weight, Value bias, const std::string& scope) {
  std::vector inputs{as_rows(as_factor(x, "linear")), as_factor(weight, "linear")};
  if (bias) inputs.push_back(as_factor(bias, "linear"));
  TensorType result{inputs[0].shape(), inputs[0].dtype()};
  const ProductForm form{result.rows(), weight.shape()[0], result.channels(), false, true, 1,
                         false,         inputs.size() == 3};
  Shape shape = x.shape();
  shape.back() = result.shape.back() = form.columns;
  return reshaped(emit(MatrixProduct(form, result, "linear"), inputs, scope), shape);
}

}  // namespace

// A product that is thinner than a kernel's tile has few blocks or few steps, and takes a launch's time to get going.
Efficiency ProductForm::efficiency(DType dtype, const DeviceProfile& device) const {
  constexpr int64_t kTile = 64;
  constexpr double kOnceGoing = 0.83;
  if (!device.gpu || count > 1 || std::min({rows, columns, depth}) >= kTile) return {};
  const Bytes bytes = (rows * columns + rows * depth + depth * columns) * size_of(dtype);
  const double ideal = static_cast<double>(bytes) / device.bytes_per_second;
  return {.of_bandwidth = ideal / (ideal / kOnceGoing + device.seconds_per_launch)};
}

Bytes ProductForm::workspace(const DeviceProfile& device) const {
  if (!device.gpu) return cpu::product_workspace({rows, columns, depth, count});
  // A partial result for each slice of the depth. A result that fills the device is not sliced.
  const Bytes partial = count * rows * columns * size_of(DType::f32);
  if (partial > device.workspace_limit) return kLeastProductWorkspace;
  const int64_t slices = std::clamp<int64_t>(depth / 64, 1, 256);
  return std::max(kLeastProductWorkspace, std::min(device.workspace_limit, 1_MiB + slices * partial));
}

void MatrixProduct::gradient(Backprop& step) const {
  const Value a = step.input(0);
  const Value b = step.input(1);
  const ProductForm& f = form;
  const Value dy = f.scale == 1 ? step.gradient()
                                : emit_formula({"scale", operand_at(0) * f.scale}, {step.gradient()}, step.scope());
  const auto set = [&](int input, ProductForm of, Value left, Value right) {
    of.count = f.count;
    const std::string name = name_ + (input == 0 ? "_input_gradient" : "_weight_gradient");
    step.set(input, emit(MatrixProduct(of, type_of(step.input(input)), name), {left, right}, step.scope()));
  };
  if (f.adds || f.left_transposed) Op::gradient(step);  // only gradients and later fusions have these forms
  if (f.biased && step.wants(2)) step.set(2, sum_to_shape(step.gradient(), {f.columns}, step.scope()));
  // The weight's gradient comes first, so that x can die before dx is made.
  if (step.wants(1) && f.right_transposed) set(1, {f.columns, f.depth, f.rows, true}, dy, a);
  if (step.wants(1) && !f.right_transposed) set(1, {f.depth, f.columns, f.rows, true}, a, dy);
  if (step.wants(0)) set(0, {f.rows, f.depth, f.columns, false, !f.right_transposed}, dy, b);
}

// Rows are cut wherever the left factor has them as the result does.
std::optional<TileRecipe> MatrixProduct::tile(const Node& node, const AxisPart& part) const {
  const int last = result.rank() - 1;
  if (form.count > 1 || form.left_transposed || form.adds || part.axis == last || result.channels_last() ||
      node.inputs[0].shape() != with_extent(result, last, form.depth).shape) {
    return std::nullopt;
  }
  ProductForm fewer = form;
  fewer.rows = form.rows / result.shape[part.axis] * part.stretch.count;
  return TileRecipe{std::make_shared<MatrixProduct>(fewer, with_extent(result, part.axis, part.stretch.count), name_),
                    first_part(node, part)};
}

Value product(Value a, Value b, const std::string& scope) {
  const ProductForm form{type_of(a).rows(), type_of(b).channels(), type_of(b).rows()};
  return emit(MatrixProduct(form, {{form.rows, form.columns}}), {a, b}, scope);
}

Value transposed_product(Value a, Value b, const std::string& scope) {
  const ProductForm form{type_of(a).channels(), type_of(b).channels(), type_of(b).rows(), true};
  return emit(MatrixProduct(form, {{form.rows, form.columns}}), {a, b}, scope);
}

Value linear(const Scope& scope, Value x, const LinearOptions& options) {
  checked(scope.path(), "linear", {x}, [&] {
    check_linear_input(x);
    if (options.features < 1) reject("needs at least 1 output feature, not {}", options.features);
  });
  const int64_t fan_in = x.shape().back();
  const Init init = Init::uniform(1 / std::sqrt(static_cast<float>(fan_in)));
  const Value weight = scope.parameter("weight", {options.features, fan_in}, init);
  return emit_linear(x, weight, options.bias ? scope.parameter("bias", {options.features}, init) : Value(),
                     scope.path());
}

Value linear(Value x, Value weight, Value bias) {
  // A parameter's scope says more than the input's does.
  const Graph& graph = Graph::of(weight);
  const int state = graph.info(weight).state;
  const std::string name = state >= 0 ? graph.states()[state].name : "";
  const std::string scope = name.substr(0, name.ends_with(".weight") ? name.rfind('.') : name.size());
  checked(scope, "linear", {x, weight}, [&] {
    check_linear_input(x);
    const Shape shape = weight.shape();
    if (shape.size() != 2 || shape[1] != x.shape().back())
      reject("the weight {} does not fit {}", to_string(shape), to_string(x.shape()));
    if (bias && bias.shape() != Shape{shape[0]})
      reject("the bias {} does not fit the weight {}", to_string(bias.shape()), to_string(shape));
    for (const Value shared : {weight, bias}) {
      if (shared) axis_within_sample(shared, 0);
    }
  });
  return emit_linear(x, weight, bias, scope);
}

Value matmul(Value a, Value b) {
  const Shape left = a.shape();
  const Shape right = b.shape();
  checked("", "matmul", {a, b}, [&] {
    const bool stacks_agree = right.size() == 2 || (right.size() > 2 && left.size() == right.size() &&
                                                    std::equal(right.begin(), right.end() - 2, left.begin()));
    if (left.size() < 2 || !stacks_agree || left.back() != right.end()[-2])
      reject("cannot multiply {} by {}", to_string(left), to_string(right));
    axis_within_sample(b, -2);
  });
  const int64_t count = element_count(right) / (left.back() * right.back());
  // A factor that is a transposed view is read as it lies.
  const Shape strides = type_of(b).strides();
  const bool transposed = strides.back() > 1 && strides.end()[-2] == 1 && right.back() > 1;
  const ProductForm form{
      element_count(left) / (count * left.back()), right.back(), left.back(), false, transposed, count};
  a = as_rows(as_factor(a, "matmul"));
  b = as_factor(b, "matmul");
  b = as_rows(transposed ? transpose(b, -1, -2) : b);
  Shape result = left;
  Shape rows = a.shape();
  result.back() = rows.back() = form.columns;
  return reshaped(emit(MatrixProduct(form, {rows, a.dtype()}, "matmul"), {a, b}), result);
}

}  // namespace snug
