#pragma once

#include <cstring>

#include "snug/ops/linear/product_cpu.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/exec/call.h"

// Tensors as the factors and results of products.
namespace snug::cpu {

inline void load_run(const Tensor& tensor, int64_t first, int64_t count, float* target) {
  if (tensor.dtype == DType::f32) {
    std::memcpy(target, tensor.as<float>() + first, count * sizeof(float));
  } else {
    convert(tensor.data + first * size_of(tensor.dtype), tensor.dtype, target, DType::f32, count);
  }
}

inline void store_run(const Tensor& tensor, int64_t first, int64_t count, const float* source) {
  convert(source, DType::f32, tensor.data + first * size_of(tensor.dtype), tensor.dtype, count);
}

/// Matrices whose rows lie `stride` elements apart, the next product's starting `product_stride` further on.
struct Strided {
  const Tensor* tensor = nullptr;
  int64_t stride = 0;
  int64_t product_stride = 0;

  int64_t start(const Tile& tile, int64_t row) const {
    return tile.product * product_stride + (tile.row + row) * stride + tile.column;
  }
  RowMajor operator()(const Tile& tile, float* scratch) const {
    if (tensor->dtype == DType::f32) return {tensor->as<float>() + start(tile, 0), stride};
    for (int64_t row = 0; row < tile.rows; ++row) {
      load_run(*tensor, start(tile, row), tile.columns, scratch + row * tile.columns);
    }
    return {scratch, tile.columns};
  }
  void operator()(const Tile& tile, const float* result) const {
    for (int64_t row = 0; row < tile.rows; ++row) {
      store_run(*tensor, start(tile, row), tile.columns, result + row * tile.columns);
    }
  }
};

/// A tensor as the matrix of its rows and channels.
inline Strided matrix_of(const Tensor& tensor) { return {&tensor, tensor.channels()}; }

}  // namespace snug::cpu
