#pragma once

#include <cstddef>

#include "snug/ops/mma/tensor_map.h"

namespace snug::mma {

/// What a TensorMap describes: 16-bit numbers, of which a tile has 64 features of one head for so many tokens. A matrix
/// has one head, and its rows are the tokens.
struct TiledTensor {
  std::byte* data = nullptr;
  int64_t tokens = 0;
  int64_t stride = 0;
  int64_t head_size = 0;
  int tile_tokens = 0;
  int64_t heads = 1;
  int64_t samples = 1;
};

/// It needs the driver.
TensorMap tensor_map(const TiledTensor& tensor);

}  // namespace snug::mma
