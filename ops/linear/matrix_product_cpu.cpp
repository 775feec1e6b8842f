#include "snug/ops/cpu/segment.h"
#include "snug/ops/linear/matrices.h"
#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/optimizer/state_writes.h"

namespace snug {
namespace {

// The addend may be the result itself.
void multiply(const ProductForm& f, const Call& call, const Tensor* factors, const Tensor* addend, const Tensor* bias) {
  const cpu::Strided left{&factors[0], f.left_transposed ? f.rows : f.depth, f.rows * f.depth};
  const cpu::Strided right{&factors[1], f.right_transposed ? f.depth : f.columns, f.depth * f.columns};
  const cpu::Strided result{call.outputs.data(), f.columns, f.rows * f.columns};
  const auto store = [&](const cpu::Tile& tile, const float* products) {
    std::array<float, cpu::Segment::kLength> sums;
    const auto add = [&](const Tensor& term, int64_t first) {
      cpu::Segment segment(term);
      const float* values = segment.load(first, tile.columns);
      for (int64_t i = 0; i < tile.columns; ++i) sums[i] += values[i];
    };
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t i = 0; i < tile.columns; ++i) sums[i] = f.scale * products[row * tile.columns + i];
      if (addend) add(*addend, result.start(tile, row));
      if (bias) add(*bias, tile.column);
      cpu::store_run(*result.tensor, result.start(tile, row), tile.columns, sums.data());
    }
  };
  cpu::multiply({f.rows, f.columns, f.depth, f.count}, {left, f.left_transposed}, {right, f.right_transposed}, store,
                call.workspace);
}

}  // namespace

void MatrixProduct::run_cpu(const Call& call) const {
  multiply(form, call, call.inputs.data(), form.adds ? &call.inputs[2] : nullptr,
           form.biased ? &call.inputs.back() : nullptr);
}

void AccumulateProduct::run_cpu(const Call& call) const {
  const bool adds = call.inputs.back().as<Carry::Factors>()->of_state != 0;
  multiply(form_, call, &call.inputs[1], adds ? call.inputs.data() : nullptr, nullptr);
}

}  // namespace snug
