#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/move/space_to_depth.h"

namespace snug {
namespace {

using namespace cuda;

// The packed channels are whole vectors. Walking the taps spares the divisions of Blocks::image_element.
template <typename T>
struct PackVector {
  T* out;
  const T* in;
  Blocks b;
  FastWindow pixels;

  __device__ void operator()(int64_t index) const {
    const auto at = PixelVector::at(index, b.packed_channels);
    const Pixel block = pixels.output_at(at.number);
    const int line = b.x.kernel * b.channels;  // a block's elements that are adjacent in the image
    const int first_column = (block.column * b.x.stride - b.x.padding) * b.channels;
    const int first_row = block.row * b.y.stride - b.y.padding;
    const int width = b.x.input * b.channels;
    const T* corner = in + b.input_pixel(block.sample, first_row, 0) * b.channels + first_column;
    int tap_y = at.channel / line;
    int within = at.channel - tap_y * line;
    Vector<T> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const bool inside = tap_y < b.y.kernel && static_cast<unsigned>(first_row + tap_y) < b.y.input &&
                          static_cast<unsigned>(first_column + within) < width;
      result.at[i] = inside ? corner[tap_y * width + within] : T(0);
      if (++within == line) within = 0, ++tap_y;
    }
    result.store(out + at.first);
  }
};

template <typename T>
struct UnpackElement {
  T* out;
  const T* in;
  Blocks b;

  __device__ void operator()(int64_t index) const {
    const int64_t from = b.packed_element(Pixel::at(index / b.channels, b.y.input, b.x.input), index % b.channels);
    out[index] = from < 0 ? T(0) : in[from];
  }
};

}  // namespace

void SpaceToDepth::run_cuda(const Call& call, Context& context) const {
  const Tensor& out = call.outputs[0];
  with_float(out.dtype, [&]<typename T>(Tag<T>) {
    const T* in = call.inputs[0].as<T>();
    if (inverse_) return for_each_index(context, out.elements(), UnpackElement<T>{out.as<T>(), in, blocks_});
    for_each_index(context, pixel_vectors(out), PackVector<T>{out.as<T>(), in, blocks_, FastWindow(blocks_)});
  });
}

}  // namespace snug
