#pragma once

#include "snug/ops/linear/matrix_product.h"
#include "snug/runtime/cuda/context.h"

namespace snug::cuda {

/// A call's inputs are the two factors, then the addend if it `adds`, and last the bias or the Carry.
struct Product : ProductForm {
  DType dtype = DType::f16;
  DType result_dtype = dtype;
  bool carries = false;
};

/// cuBLASLt's kernels, which accumulate in FP32.
std::unique_ptr<KernelSource> cublas_products(Context& context, const Product& product, Bytes workspace);
/// A slow kernel for the forms that cuBLASLt lacks.
std::unique_ptr<KernelSource> plain_product(Context& context, const Product& product);

/// Runs the fastest of them.
void multiply(Context& context, const Product& product, const Call& call);

struct ProductOptions {
  bool left_transposed = false;
  bool right_transposed = false;
  const Tensor* addend = nullptr;
  std::span<std::byte> workspace;
};

/// The same on tensors, each read as the matrix of its rows and channels.
void multiply(Context& context, const Tensor& out, const Tensor& left, const Tensor& right,
              const ProductOptions& options);

}  // namespace snug::cuda
