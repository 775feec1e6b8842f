#pragma once

#include "snug/runtime/exec/call.h"
#include "snug/runtime/ir/state.h"

namespace snug {

/// out = (first_left first_right) * scales + constant + left right, and zero in the padding. The matrices are tall and
/// have few columns, so the time is memory traffic, and cuBLASLt would write the result twice. The tensors have one
/// type, and each is read as the matrix of its rows and channels.
struct TwoProducts {
  Tensor out;
  Tensor first_left;
  Tensor first_right;
  Tensor left;
  Tensor right;
  const float* scales = nullptr;
  const float* constant = nullptr;
  const PieceInfo* piece = nullptr;

  /// As snug's kernels need them.
  bool in_whole_vectors() const {
    const auto fits = [](const Tensor& matrix) { return matrix.channels() % 8 == 0 && matrix.channels() <= 1 << 15; };
    return is_half(out.dtype) && fits(out) && fits(first_left) && fits(left);
  }
};

}  // namespace snug
