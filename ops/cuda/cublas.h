#pragma once

#include "snug/runtime/cuda/context.h"

namespace snug::cuda {

/// Row-major [rows x columns] = [rows x depth] times [depth x columns]. A transposed factor is stored the other way.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  DType dtype = DType::f16;
  bool left_transposed = false;
  bool right_transposed = false;
  DType result_dtype = dtype;
};

/// cuBLASLt's kernels for a call whose inputs are the two factors, and perhaps an addend. They accumulate in FP32.
std::unique_ptr<KernelSource> cublas_products(Context& context, const Product& product, Bytes workspace);

struct ProductOptions {
  bool left_transposed = false;
  bool right_transposed = false;
  const Tensor* addend = nullptr;
  std::span<std::byte> workspace;
};

/// Runs the fastest of them on tensors, each read as the matrix of its rows and channels.
void multiply(Context& context, const Tensor& out, const Tensor& left, const Tensor& right,
              const ProductOptions& options);

}  // namespace snug::cuda
