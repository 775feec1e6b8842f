#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/norm/norm_constants.cuh"
#include "snug/ops/norm/norm_pool.h"

// These kernels look at each element up to nine times, so 16-bit ones are compared and selected two at a time.
namespace snug {
namespace {

using namespace cuda;

// A vector as 32-bit words, with comparisons that give a mask of all ones for each element.
template <typename T>
struct Words {
  static constexpr int kCount = sizeof(T) * kVector / 4;
  static constexpr uint32_t kOnes = sizeof(T) == 2 ? 0x10001 : 1;
  uint32_t at[kCount];

  __device__ static Words of(const Vector<T>& vector) { return reinterpret_cast<const Words&>(vector); }
  __device__ Vector<T> vector() const {
    Vector<T> result;
    reinterpret_cast<Words&>(result) = *this;
    return result;
  }
  __device__ static uint32_t beats(uint32_t a, uint32_t b, uint32_t sign) {
    if constexpr (sizeof(T) == 4) {
      const float candidate = __uint_as_float(a);
      return candidate * __uint_as_float(sign) > __uint_as_float(b) * __uint_as_float(sign) || isnan(candidate) ? ~0U
                                                                                                                : 0;
    } else {
      const auto pair = [](uint32_t word) { return reinterpret_cast<const Two<T>&>(word); };
      return __hgt2_mask(pair(a) * pair(sign), pair(b) * pair(sign)) | __hneu2_mask(pair(a), pair(a));
    }
  }
  /// The mask of word `i`, given eight bytes that are each 0 or all ones.
  __device__ static uint32_t widen(uint2 bytes, int i) {
    return __byte_perm(bytes.x, bytes.y, sizeof(T) == 2 ? 0x1100 + 0x2222 * i : 0x1111 * i);
  }
  __device__ static uint32_t add(uint32_t a, uint32_t b) {
    using Word = std::conditional_t<sizeof(T) == 4, float, Two<T>>;
    const Word sum = reinterpret_cast<const Word&>(a) + reinterpret_cast<const Word&>(b);
    return reinterpret_cast<const uint32_t&>(sum);
  }
};

template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads)
    norm_pool_kernel(T* y, T* winners, uint8_t* taps, Norm<T> norm, Activation relu, Matrix pooled,
                     const __grid_constant__ FastWindow w) {
  constexpr int kSide = NormPool::kMostSide;
  using Packed = Words<T>;
  const Lane lane(pooled);
  if (lane.count <= 0) return;
  const auto affine = LaneAffine::load<Whole>(norm, lane);
  Vector<T> order;
#pragma unroll
  for (int i = 0; i < kVector; ++i) order.set(i, affine.at[i].scale > 0 ? 1 : affine.at[i].scale < 0 ? -1 : 0);
  const Packed signs = Packed::of(order);

  sweep<1, Direction::forward>(
      pooled.rows, [&](int64_t number) { return w.output_at(number); },
      [&](int64_t number, const Pixel& pixel) {
        // A tap in the padding or past the kernel repeats its neighbour, and a repeat changes nothing.
        const int top = pixel.row * w.y.stride - w.y.padding;
        const int left = pixel.column * w.x.stride - w.x.padding;
        const auto row_tap = [&](int i) { return min(max(i, -top), min(w.y.kernel, w.y.input - top) - 1); };
        const auto column_tap = [&](int i) { return min(max(i, -left), min(w.x.kernel, w.x.input - left) - 1); };
        const T* corner = norm.x + w.input_pixel(pixel.sample, top, left) * pooled.channels + lane.channel;
        Packed values[kSide * kSide];
#pragma unroll
        for (int i = 0; i < kSide * kSide; ++i) {
          const int64_t offset =
              static_cast<int64_t>(row_tap(i / kSide) * w.x.input + column_tap(i % kSide)) * pooled.channels;
          values[i] = Packed::of(Vector<T>::template load<Whole>(corner + offset, lane.count));
        }
        Packed best = values[0];
        Packed best_tap;
#pragma unroll
        for (int i = 0; i < kSide * kSide; ++i) {
          const uint32_t tap = (row_tap(i / kSide) * w.x.kernel + column_tap(i % kSide)) * Packed::kOnes;
#pragma unroll
          for (int j = 0; j < Packed::kCount; ++j) {
            const uint32_t wins = i == 0 ? ~0U : Packed::beats(values[i].at[j], best.at[j], signs.at[j]);
            best.at[j] = (values[i].at[j] & wins) | (best.at[j] & ~wins);
            best_tap.at[j] = i == 0 ? tap : (tap & wins) | (best_tap.at[j] & ~wins);
          }
        }
        const Vector<T> winner = best.vector();
        Vector<T> result;
        Vector<uint8_t> result_taps;
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          const float value = affine.apply(i, winner[i]);
          result.set(i, relu(value));
          result_taps.at[i] =
              relu.passes(value) ? best_tap.at[i * sizeof(T) / 4] >> (i * sizeof(T) % 4 * 8) : NormPool::kClosed;
        }
        const int64_t first = number * pooled.channels + lane.channel;
        result.template store<Whole>(y + first, lane.count);
        winner.template store<Whole>(winners + first, lane.count);
        result_taps.store<Whole>(taps + first, lane.count);
      });
}

template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads)
    norm_unpool_kernel(T* dx, NormGradient<T> in, const uint8_t* taps, const __grid_constant__ FastWindow w) {
  using Packed = Words<T>;
  const Matrix& matrix = in.matrix;
  const Lane lane(matrix);
  if (lane.count <= 0) return;
  const auto constants = LaneGradient::load<Whole>(in, lane);
  const auto load_x = [&](int64_t number) {
    return Vector<T>::template load<Whole>(in.norm.x + number * matrix.channels + lane.channel, lane.count);
  };

  sweep<8 / sizeof(T), Direction::forward>(matrix.rows, load_x, [&](int64_t number, const Vector<T>& x) {
    const Pixel pixel = w.input_at(number);
    const Covering rows = w.rows_over(pixel);
    const Covering columns = w.columns_over(pixel);
    const int top = min(rows.first, rows.last);
    const int left = min(columns.first, columns.last);
    const int64_t corner = w.output_pixel(pixel.sample, top, left) * matrix.channels + lane.channel;
    Packed g{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // A window that does not exist loads one that does, and matches no tap, so that all four loads go out together.
      const int row = min(rows.first + i / 2, rows.last);
      const int column = min(columns.first + i % 2, columns.last);
      const bool real = row == rows.first + i / 2 && column == columns.first + i % 2;
      const uint32_t tap = (real ? w.tap_over(pixel, row, column) : NormPool::kClosed - 1) * 0x01010101U;
      const int64_t first =
          corner + static_cast<unsigned>(((row - top) * w.x.output + column - left) * matrix.channels);
      const Packed dy = Packed::of(Vector<T>::template load<Whole>(in.dy + first, lane.count));
      const auto won = Vector<uint8_t>::load<Whole>(taps + first, lane.count);
      const auto& bytes = reinterpret_cast<const uint2&>(won);
      const uint2 matches{__vcmpeq4(bytes.x, tap), __vcmpeq4(bytes.y, tap)};
#pragma unroll
      for (int j = 0; j < Packed::kCount; ++j) g.at[j] = Packed::add(g.at[j], dy.at[j] & Packed::widen(matches, j));
    }
    const Vector<T> gradient = g.vector();
    Vector<T> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) result.set(i, constants.dx(i, number, x[i], gradient[i]));
    result.template store<Whole>(dx + number * matrix.channels + lane.channel, lane.count);
  });
}

}  // namespace

void NormPool::run_cuda(const Call& call, Context& context) const {
  const Tensor& y = call.outputs[kY];
  with_layout(y, [&]<typename T>(Tag<T>, auto whole) {
    launch_sweep(context, norm_pool_kernel<T, decltype(whole)::value>, y, y.as<T>(), call.outputs[kWinners].as<T>(),
                 call.outputs[kTaps].as<uint8_t>(), Norm<T>::of(call, form_), form_.relu, Matrix::of(y),
                 FastWindow(window_));
  });
}

void NormPoolGradient::run_cuda(const Call& call, Context& context) const {
  const Tensor& dx = call.outputs[0];
  with_layout(dx, [&]<typename T>(Tag<T>, auto whole) {
    launch_sweep(context, norm_unpool_kernel<T, decltype(whole)::value>, dx, dx.as<T>(),
                 NormGradient<T>::of(call, form_), call.inputs.back().as<uint8_t>(), FastWindow(window_));
  });
}

}  // namespace snug
