#include "snug/ops/conv/pool.h"
#include "snug/ops/cuda/pixels.cuh"

namespace snug {
namespace {

using namespace cuda;

template <typename T, bool Whole, bool Max>
struct PoolVector {
  T* y;
  uint8_t* winners;
  const T* x;
  FastWindow w;
  int channels;

  __device__ void operator()(int64_t index) const {
    const auto at = PixelVector::at(index, channels);
    const Pixel pixel = w.output_at(at.number);
    float best[kVector] = {};
    int best_tap[kVector] = {};
    bool opening = true;
    for (int tap_y = 0; tap_y < w.y.kernel; ++tap_y) {
      const int row = w.y.source(pixel.row, tap_y);
#pragma unroll 3
      for (int tap_x = 0; tap_x < w.x.kernel; ++tap_x) {
        const int column = w.x.source(pixel.column, tap_x);
        if (row < 0 || column < 0) continue;
        const auto values = Vector<T>::template load<Whole>(
            x + w.input_pixel(pixel.sample, row, column) * channels + at.channel, at.count);
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          if (!Max) {
            best[i] += values[i];
          } else if (opening || beats(values[i], best[i])) {
            best[i] = values[i];
            best_tap[i] = tap_y * w.x.kernel + tap_x;
          }
        }
        opening = false;
      }
    }
    Vector<T> result;
    Vector<uint8_t> taps;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      result.set(i, Max ? best[i] : best[i] / static_cast<float>(w.taps()));
      taps.at[i] = best_tap[i];
    }
    result.template store<Whole>(y + at.first, at.count);
    if (Max) taps.store<Whole>(winners + at.first, at.count);
  }
};

template <typename T, bool Whole, bool Max>
struct UnpoolVector {
  T* dx;
  const uint8_t* winners;
  const T* dy;
  FastWindow w;
  int channels;
  const T* addend;  // may be null

  __device__ void operator()(int64_t index) const {
    const auto at = PixelVector::at(index, channels);
    const Pixel pixel = w.input_at(at.number);
    const Covering rows = w.rows_over(pixel);
    const Covering columns = w.columns_over(pixel);
    Vector<T> result = addend ? Vector<T>::template load<Whole>(addend + at.first, at.count) : Vector<T>();
    float sums[kVector] = {};
    for (int row = rows.first; row <= rows.last; ++row) {
      for (int column = columns.first; column <= columns.last; ++column) {
        const int tap = w.tap_over(pixel, row, column);
        const int64_t first = w.output_pixel(pixel.sample, row, column) * channels + at.channel;
        const auto gradients = Vector<T>::template load<Whole>(dy + first, at.count);
        const auto taps = Max ? Vector<uint8_t>::load<Whole>(winners + first, at.count) : Vector<uint8_t>();
#pragma unroll
        for (int i = 0; i < kVector; ++i) sums[i] += !Max || taps.at[i] == tap ? gradients[i] : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i)
      result.set(i, result[i] + (Max ? sums[i] : sums[i] / static_cast<float>(w.taps())));
    result.template store<Whole>(dx + at.first, at.count);
  }
};

// `addend` is for the gradient alone.
template <template <typename, bool, bool> typename Work>
void run(Context& context, const Call& call, Pool::Kind kind, const Window& window, const Tensor& winners,
         const Tensor& addend = {}) {
  const Tensor& out = call.outputs[0];
  const auto channels = static_cast<int>(out.channels());
  with_float(out.dtype, [&]<typename T>(Tag<T>) {
    with_flag(channels % kVector == 0, [&](auto whole) {
      with_flag(kind == Pool::Kind::max, [&](auto max) {
        using Chosen = Work<T, decltype(whole)::value, decltype(max)::value>;
        Chosen work{out.as<T>(), winners.as<uint8_t>(), call.inputs[0].as<T>(), FastWindow(window), channels};
        if constexpr (requires { work.addend; }) work.addend = addend.as<T>();
        for_each_index(context, pixel_vectors(out), work);
      });
    });
  });
}

}  // namespace

void Pool::run_cuda(const Call& call, Context& context) const {
  run<PoolVector>(context, call, kind, window, call.outputs.back());
}

void PoolGradient::run_cuda(const Call& call, Context& context) const {
  run<UnpoolVector>(context, call, kind, window, call.inputs.back(), adds ? call.inputs[1] : Tensor());
}

}  // namespace snug
