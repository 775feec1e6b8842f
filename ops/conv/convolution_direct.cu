#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/cuda/kernel.cuh"

namespace snug::cuda {
namespace {

using Pass = Convolution::Pass;

// A thread makes one element of the result.
template <typename T>
struct DirectElement {
  T* out;
  const T* a;
  const T* b;
  ConvShape s;
  Pass pass;

  __device__ int64_t patch_start(const Pixel& pixel, int tap, int64_t group) const {
    const int64_t voxel =
        s.source_voxel(Voxel::of(pixel, s.z.output), tap / s.taps(), tap / s.x.kernel % s.y.kernel, tap % s.x.kernel);
    return voxel < 0 ? -1 : voxel * s.input_channels + group * s.group_inputs();
  }

  __device__ static float dot(const T* left, const T* right, int64_t right_step, int64_t count) {
    float sum = 0;
    for (int64_t i = 0; i < count; ++i) sum += static_cast<float>(left[i]) * static_cast<float>(right[i * right_step]);
    return sum;
  }

  __device__ float forward(int64_t index) const {
    const int64_t filter = index % s.output_channels;
    const Pixel pixel = Pixel::at(index / s.output_channels, s.y.output, s.x.output);
    float sum = 0;
    for (int tap = 0; tap < s.filter_taps(); ++tap) {
      const int64_t start = patch_start(pixel, tap, filter / s.group_outputs());
      if (start >= 0) sum += dot(a + start, b + filter * s.patch() + tap * s.group_inputs(), 1, s.group_inputs());
    }
    return sum;
  }

  __device__ float input_gradient(int64_t index) const {
    const int64_t channel = index % s.input_channels;
    const int64_t first_filter = channel / s.group_inputs() * s.group_outputs();
    const Pixel pixel = Pixel::at(index / s.input_channels, s.y.input, s.x.input);
    float sum = 0;
    for (int tap = 0; tap < s.filter_taps(); ++tap) {
      const int64_t voxel =
          s.reader_voxel(Voxel::of(pixel, s.z.input), tap / s.taps(), tap / s.x.kernel % s.y.kernel, tap % s.x.kernel);
      if (voxel < 0) continue;
      sum += dot(a + voxel * s.output_channels + first_filter,
                 b + first_filter * s.patch() + tap * s.group_inputs() + channel % s.group_inputs(), s.patch(),
                 s.group_outputs());
    }
    return sum;
  }

  __device__ float weight_gradient(int64_t index) const {
    const int64_t filter = index / s.patch();
    const auto tap = static_cast<int>(index % s.patch() / s.group_inputs());
    double sum = 0;
    for (int64_t number = 0; number < s.output_voxels(); ++number) {
      const int64_t start = patch_start(Pixel::at(number, s.y.output, s.x.output), tap, filter / s.group_outputs());
      if (start >= 0) sum += dot(a + number * s.output_channels + filter, b + start + index % s.group_inputs(), 1, 1);
    }
    return static_cast<float>(sum);
  }

  __device__ void operator()(int64_t index) const {
    out[index] = pass == Pass::forward          ? forward(index)
                 : pass == Pass::input_gradient ? input_gradient(index)
                                                : weight_gradient(index);
  }
};

}  // namespace

std::unique_ptr<KernelSource> direct_convolution(Context& context, const Convolution& op) {
  const auto kernel = [&context, shape = op.shape, pass = op.pass](const Call& call) {
    const Tensor& out = call.outputs[0];
    with_float(out.dtype, [&]<typename T>(Tag<T>) {
      for_each_index(context, out.elements(),
                     DirectElement<T>{out.as<T>(), call.inputs[0].as<T>(), call.inputs[1].as<T>(), shape, pass});
    });
  };
  return source_of({.name = "direct", .kernel = kernel, .last_resort = true});
}

}  // namespace snug::cuda
