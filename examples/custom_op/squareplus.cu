#include "squareplus.h"

namespace {

__global__ void squareplus_kernel(float* y, const float* x, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] = (x[i] + sqrtf(x[i] * x[i] + 4)) / 2;
}

}  // namespace

void squareplus_cuda(const snug::KernelCall& call) {
  const int64_t count = call.output.elements();
  squareplus_kernel<<<(count + 255) / 256, 256, 0, static_cast<cudaStream_t>(call.stream)>>>(
      call.output.as<float>(), call.inputs[0].as<float>(), count);
}
