#include <cuda.h>

#include <array>
#include <bit>

#include "snug/ops/mma/tiled_tensor.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/shared_library.h"

namespace snug::mma {

TensorMap tensor_map(const TiledTensor& tensor) {
  static const SharedLibrary driver("libcuda.so.1");
  static auto* const encode = driver.find<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const auto wide = [](auto... numbers) { return std::array{static_cast<cuuint64_t>(numbers)...}; };
  const auto extents = wide(tensor.head_size, tensor.heads, tensor.tokens, tensor.samples);
  const auto strides = wide(2 * tensor.head_size, 2 * tensor.stride, 2 * tensor.stride * tensor.tokens);
  const std::array<cuuint32_t, 4> tile{64, 1, static_cast<cuuint32_t>(tensor.tile_tokens), 1};
  const std::array<cuuint32_t, 4> every_one{1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, extents.size(), tensor.data, extents.data(), strides.data(),
             tile.data(), every_one.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail("CUDA failed to describe a tensor: error {}", static_cast<int>(status));
  return std::bit_cast<TensorMap>(map);
}

}  // namespace snug::mma
