#pragma once

#include "snug/ops/conv/window.h"
#include "snug/ops/elementwise/activation.h"
#include "snug/runtime/cuda/context.h"
#include "snug/runtime/ir/state.h"

// A tensor-core product for tall matrices of small depth, whose time is all memory traffic. It exists for its
// epilogues, which cuBLASLt lacks or runs slowly. The tensors are all FP16 or all BF16, and each is read as the matrix
// of its rows and channels.
namespace snug::cuda {

/// Whether the card and the sizes suit it. The callers have a plain path for the rest.
bool tiled_product_runs(Context& context, const TensorType& left, const TensorType& out);
/// `compiled_for` is the architecture of the source that the card's code comes from, which may be an older one.
bool tiled_product_runs(int architecture, int compiled_for, const TensorType& left, const TensorType& out);

/// out = relu(left filters' + bias + residual). The residual may be null, and the mask is null if there is no ReLU.
void tiled_forward(Context& context, const Tensor& out, const Tensor& left, const Tensor& filters, const float* bias,
                   const Tensor* residual, Activation relu, uint8_t* mask);

/// `tiled_gated` fetches its mask in words, so its result's channels must be a multiple of this.
inline constexpr int kGatedChannels = 64;

/// out = mask * (left right + addend), with the sums of its channels in `partial`. Returns their number of slices.
int tiled_gated(Context& context, const Tensor& out, const Tensor& left, const Tensor& right, const Tensor* addend,
                const Window& addend_pixels, const uint8_t* mask, float2* partial);

/// out = (first_left first_right) * scales + left right + constant, and zero in the padding.
void tiled_two_products(Context& context, const Tensor& out, const Tensor& first_left, const Tensor& first_right,
                        const float* scales, const Tensor& left, const Tensor& right, const float* constant,
                        const PieceInfo* piece);

}  // namespace snug::cuda
