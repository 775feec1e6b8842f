#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/linear/nf4.h"

namespace snug {
namespace {

using namespace cuda;

// A thread unpacks one word. The levels lie in shared memory, where a warp reads any 16 places at once.
template <typename T>
__global__ void __launch_bounds__(kThreads) dequantize_kernel(const __grid_constant__ std::array<float, 16> given,
                                                              const Nf4Block* blocks, int64_t elements, T* out) {
  __shared__ float levels[16];
  if (threadIdx.x < 16) levels[threadIdx.x] = given[threadIdx.x];
  __syncthreads();
  const int64_t first = (static_cast<int64_t>(blockIdx.x) * kThreads + threadIdx.x) * kVector;
  if (first >= elements) return;
  const Nf4Block& block = blocks[first / kNf4Block];
  const uint32_t word = block.words[first % kNf4Block / kVector];
  const float scale = block.scale;
  Vector<T> result;
#pragma unroll
  for (int i = 0; i < kVector; ++i) result.set(i, levels[word >> 4 * i & 15] * scale);
  result.store_up_to(out + first, static_cast<int>(std::min<int64_t>(elements - first, +kVector)));
}

}  // namespace

void Dequantize::run_cuda(const Call& call, Context& context) const {
  const Tensor& out = call.outputs[0];
  with_float(out.dtype, [&]<typename T>(Tag<T>) {
    launch(context, dequantize_kernel<T>, ceil_div(out.elements(), kThreads * kVector), kNf4Levels,
           call.inputs[0].as<Nf4Block>(), out.elements(), out.as<T>());
  });
}

}  // namespace snug
