#include <cuda.h>

#include <bit>

#include "snug/ops/attention/mma/launches.h"
#include "snug/runtime/cuda/jit.h"
#include "snug/runtime/shared_library.h"

namespace snug {
namespace {

mma::TensorMap tensor_map(const mma::TiledTensor& tensor) {
  static const SharedLibrary driver("libcuda.so.1");
  static auto* const encode = driver.find<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const auto wide = [](auto... numbers) { return std::array{static_cast<cuuint64_t>(numbers)...}; };
  const TokenRows& rows = tensor.rows;
  const auto extents = wide(tensor.head_size, tensor.heads, rows.tokens, tensor.samples);
  const auto strides = wide(2 * tensor.head_size, 2 * rows.stride, 2 * rows.stride * rows.tokens);
  const std::array<cuuint32_t, 4> tile{64, 1, static_cast<cuuint32_t>(tensor.tile_tokens), 1};
  const std::array<cuuint32_t, 4> every_one{1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, extents.size(), rows.data, extents.data(), strides.data(),
             tile.data(), every_one.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) fail("CUDA failed to describe attention's operand: error {}", static_cast<int>(status));
  return std::bit_cast<mma::TensorMap>(map);
}

}  // namespace

std::vector<std::string> AttentionOp::cuda_sources(const Call& call, cuda::Context& context) const {
  const DType dtype = call.inputs[0].dtype;
  if (!mma::obstacle(form, dtype, context.architecture()).empty()) return {};
  std::vector<std::string> sources;
  for (const mma::Spec& spec : mma::specs_for(form, pass, dtype, context.architecture()))
    sources.push_back(mma::source_of(spec));
  return sources;
}

void AttentionOp::run_cuda(const Call& call, cuda::Context& context) const {
  const DType dtype = call.inputs[0].dtype;
  if (!mma::obstacle(form, dtype, context.architecture()).empty()) return cuda::plain_attention(context, form, call);
  for (const mma::Spec& spec : mma::specs_for(form, pass, dtype, context.architecture())) {
    mma::Launch launch = mma::launch_for(spec, form, call);
    for (size_t i = 0; i < launch.tensors.size(); ++i) {
      if (launch.tensors[i].rows.data) launch.arguments.maps[i] = tensor_map(launch.tensors[i]);
    }
    std::array<void*, 1> arguments{&launch.arguments};
    context.library<cuda::Jit>().launch(mma::source_of(spec), mma::kKernelName, dim3(launch.blocks),
                                        dim3(spec.threads()), arguments, spec.shared_bytes());
  }
}

}  // namespace snug
