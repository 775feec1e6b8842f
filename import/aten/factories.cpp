#include <algorithm>
#include <numbers>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// The samples lie in the result as in the tensor that it is like.
Tensor like_first(const Call& call, const Tensor& contents) {
  const Tensor x = expand(converted(contents, call.kind()), call.shape());
  const bool alike = call.statement.op.ends_with("_like") || call.is("fill zero copy");
  return alike && !x.batch && call[0].batch && x.held[call[0].batch.axis] == 1 ? placed(x, call[0].batch) : x;
}

Tensor steps(const Call& call, double start, double step) {
  if (call.shape().size() != 1) reject("its result is no vector");
  return map("arange", call.kind(), {iota(call.shape()[0]), scalar(start), scalar(step)},
             [](X x) { return x[1] + x[0] * x[2]; });
}

Tensor cosine_window(const Call& call) {
  const double period = call.real("window_length", 1) - !call.flag("periodic", true);
  if (call.real("window_length", 1) <= 1) return filled(call.shape(), 1);
  const double alpha = call.is("hann_window") ? 0.5 : call.real("alpha", 0.54);
  const double beta = call.is("hann_window") ? 0.5 : call.real("beta", 0.46);
  return unary("window", steps(call, 0, 2 * std::numbers::pi / period), [=](X x) { return alpha - beta * cos(x[0]); });
}

// Where an element lies, counted from the main diagonal towards the right.
Tensor diagonal_numbers(const Call& call) {
  const Shape& shape = call.shape();
  if (shape.size() < 2) reject("{} is no matrix", to_string(shape));
  const Tensor columns = iota(shape.back(), 1, 2);
  const bool pairs_of_samples = call.result().batch_axes.size() > 1;
  return (pairs_of_samples ? on_device(columns) : columns) - iota(shape.end()[-2], 0, 2);
}

std::vector<Tensor> mesh_grid(const Call& call) {
  std::vector<Tensor> grids = call.list("tensors");
  const auto rank = static_cast<int>(grids.size());
  for (int i = 0; i < rank; ++i) {
    Shape along(rank, 1);
    along[i < 2 && rank > 1 && call.text("indexing", "ij") == "xy" ? 1 - i : i] = element_count(grids[i].shape);
    grids[i] = expand(reshape(grids[i], along), call.shape());
  }
  return grids;
}

}  // namespace

void add_factories(Table& table) {
  table.add("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided empty_permuted",
            [](const Call& call) { return like_first(call, scalar(0)); });
  table.add("ones ones_like new_ones", [](const Call& call) { return like_first(call, scalar(1)); });
  table.add("full full_like new_full", [](const Call& call) { return like_first(call, call.tensor("fill_value")); });
  table.add("fill copy", [](const Call& call) { return like_first(call, call[1]); });
  table.add("scalar_tensor", [](const Call& call) { return call[0]; });
  table.add("arange", [](const Call& call) {
    if (call.has("start") && !call.tensor("start").numbers) refuse_mixing();
    return steps(call, call.real("start", 0), call.real("step", 1));
  });
  table.add("linspace", [](const Call& call) {
    const double start = call.real("start", 0);
    return steps(call, start, (call.real("end", 0) - start) / std::max(call.real("steps", 1) - 1, 1.0));
  });
  table.add("hann_window hamming_window", cosine_window);
  table.add("eye", [](const Call& call) { return equal(diagonal_numbers(call), scalar(0)); });
  table.add("tril triu", [](const Call& call) {
    const Tensor past = diagonal_numbers(call) - call.tensor("diagonal", 0);
    return where(call.is("tril") ? scalar(0) < past : past < scalar(0), filled({}, 0, call.kind()), call[0]);
  });
  table.add("fill_diagonal", [](const Call& call) {
    if (call[0].rank() != 2 || call.flag("wrap")) reject("it is supported only for a matrix, and with no wrap");
    return where(equal(diagonal_numbers(call), scalar(0)), converted(call[1], call.kind()), call[0]);
  });
  table.add("meshgrid", mesh_grid);
}

}  // namespace snug::pt2
