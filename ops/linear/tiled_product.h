#pragma once

#include "snug/runtime/cuda/context.h"
#include "snug/runtime/ir/state.h"

// The sum of two tensor-core products of tall matrices, with few columns, whose time is all memory traffic. cuBLASLt
// would write the result twice. The tensors are all FP16 or all BF16, and each is read as the matrix of its rows and
// channels.
namespace snug::cuda {

/// A result with more is made in bands, each of which reads the left factors again.
constexpr int kMostTileColumns = 128;

/// Whether the card and the sizes suit it. The caller has a plain path for the rest.
bool tiled_product_runs(Context& context, const TensorType& left, const TensorType& out);
/// `compiled_for` is the architecture of the source that the card's code comes from, which may be an older one.
bool tiled_product_runs(int architecture, int compiled_for, const TensorType& left, const TensorType& out);

/// out = (first_left first_right) * scales + left right + constant, and zero in the padding. `left` may be null.
void tiled_two_products(Context& context, const Tensor& out, const Tensor& first_left, const Tensor& first_right,
                        const float* scales, const Tensor* left, const Tensor* right, const float* constant,
                        const PieceInfo* piece);

}  // namespace snug::cuda
