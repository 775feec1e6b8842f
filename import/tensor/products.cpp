#include <algorithm>

#include "snug/import/tensor/tensor.h"
#include "snug/ops/checks.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/transformer.h"

namespace snug::pt2 {
namespace {

// Whether it is one matrix, however often it is repeated.
bool is_one_matrix(const Tensor& x) {
  return !x.per_sample() && x.batch.axis < x.rank() - 2 && element_count({x.held.begin(), x.held.end() - 2}) == 1;
}

// Maps the last axis, of which `product` gets at least a matrix.
Tensor map_rows(Tensor x, int64_t columns, const std::function<Value(Value)>& product) {
  if (x.batch.axis == x.rank() - 1) refuse_mixing();
  x = dense(converted(x, Kind::real), x.rank() - 1);
  Shape shape = usual_shape(x);
  if (shape.size() == 1 && !x.per_sample()) shape.insert(shape.begin(), 1);
  const Value result = product(stored(x, shape));
  x.shape.back() = x.held.back() = columns;
  return with_value(x, result);
}

Tensor stacked_products(Tensor a, Tensor b) {
  const int rank = a.rank();
  if (a.batch.axis == rank - 1 || b.batch.axis == rank - 2) refuse_mixing();
  const Shape stack = broadcast_shapes({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  const auto stacked = [&](const Tensor& x) {
    Shape shape = stack;
    shape.insert(shape.end(), x.shape.end() - 2, x.shape.end());
    return expand(x, shape);
  };
  a = stacked(a);
  b = stacked(b);
  if (is_one_matrix(b)) {
    Tensor matrix = b;
    matrix.shape = {b.shape.end() - 2, b.shape.end()};
    matrix.held = {b.held.end() - 2, b.held.end()};
    matrix.batch = {};
    return map_rows(a, b.shape.back(), [&](Value rows) { return snug::matmul(rows, shared_value(matrix)); });
  }
  if (is_one_matrix(a) || (b.batch.axis == rank - 1 && !a.batch))
    return transpose(stacked_products(transpose(b, -1, -2), transpose(a, -1, -2)), -1, -2);

  if (b.batch.axis == rank - 1 || (b.batch && a.batch.axis == rank - 2)) refuse_mixing();
  if (a.batch.axis < rank - 2) {
    const BatchAxis batch = a.per_sample() || !b.batch ? a.batch : b.batch;
    a = placed(a, batch);
    b = placed(b, batch);
  }
  a = dense(a);
  b = dense(b);
  const auto matrices = [&](const Tensor& x) {
    Shape shape = a.batch.axis == rank - 2 ? x.held : usual_shape(x);
    return stored(x, shape);
  };
  if (a.per_sample() && !b.batch) {
    // The samples are among the rows, so each needs the whole stack.
    b = unsqueeze(b, 0);
    b.batch = {0, 1, 1};
    b = spread(b);
    b.held.erase(b.held.begin());
  } else if (a.per_sample() || b.per_sample()) {
    a = spread(a);
    b = spread(b);
  }
  const Value product = snug::matmul(matrices(a), matrices(b));
  a.shape.back() = a.held.back() = b.shape.back();
  return with_value(a, product);
}

}  // namespace

Tensor matmul(Tensor a, Tensor b) {
  if (a.shape.empty() || b.shape.empty() || a.shape.back() != b.extent(b.rank() == 1 ? 0 : -2))
    reject("cannot multiply {} by {}", to_string(a.shape), to_string(b.shape));
  if (b.rank() == 1)
    return a.rank() == 1 ? reshape(sum(a * b, {0}), {}) : squeeze(matmul(a, unsqueeze(b, 1)), a.rank() - 1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), b.rank() - 2);
  const int rank = std::max(a.rank(), b.rank());
  a = with_rank(a, rank);
  b = with_rank(b, rank);
  // An outer product stays in FP32, as rotary angles need.
  if (a.shape.back() == 1 && a.batch.axis != rank - 1) return a * b;
  if (a.numbers && b.numbers && element_count(a.held) * b.held.back() <= kMostConstantElements)
    return squeeze(sum(unsqueeze(a, rank) * unsqueeze(b, rank - 2), {rank - 1}), rank - 1);
  // A product over the samples, such as a Gram matrix, is the sum of each sample's own.
  if (rank == 2 && a.batch.axis == 1 && b.batch.axis == 0 && a.batch.samples > 1) {
    const Shape split{a.batch.outer, a.batch.samples, a.shape[1] / a.batch.outer / a.batch.samples};
    const auto by_sample = [&](const Tensor& x) { return flatten(move_axis(unflatten(x, 0, split), 1, 0), 1, 2); };
    return squeeze(sum(matmul(transpose(by_sample(transpose(a, 0, 1)), 1, 2), by_sample(b)), {0}), 0);
  }
  return stacked_products(converted(a, Kind::real), converted(b, Kind::real));
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (x.shape.empty() || weight.rank() != 2 || weight.batch || (x.numbers && weight.numbers)) {
    const Tensor product = matmul(x, weight.rank() == 2 ? transpose(weight, 0, 1) : weight);
    return bias ? product + *bias : product;
  }
  const bool fused = bias && bias->shape == Shape{weight.shape[0]} && !bias->batch;
  const Tensor y = map_rows(x, weight.shape[0], [&](Value rows) {
    return snug::linear(rows, shared_value(weight), fused ? shared_value(*bias) : Value());
  });
  return bias && !fused ? y + *bias : y;
}

}  // namespace snug::pt2
