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

// The gradient of a window, and the taps that won it.
template <typename T>
struct Won {
  Words<T> dy;
  uint2 taps;

  __device__ void add_to(Words<T>& g, uint32_t tap) const {
    const uint2 matches{__vcmpeq4(taps.x, tap * 0x01010101U), __vcmpeq4(taps.y, tap * 0x01010101U)};
#pragma unroll
    for (int j = 0; j < Words<T>::kCount; ++j) g.at[j] = Words<T>::add(g.at[j], dy.at[j] & Words<T>::widen(matches, j));
  }
};

// A cell is the stride's worth of pixels at which a window starts. Only its first row and column may lie under the
// windows before that one too, so four windows serve it. It is taken two by two pixels at a time.
template <typename T, bool Whole>
__global__ void __launch_bounds__(kThreads)
    norm_unpool_kernel(T* dx, NormGradient<T> in, const uint8_t* taps, const __grid_constant__ Window w,
                       const __grid_constant__ FastWindow cells) {
  const int channels = in.matrix.channels;
  const Lane lane(in.matrix);
  if (lane.count <= 0) return;
  const auto constants = LaneGradient::load<Whole>(in, lane);
  const auto cell_at = [&](int64_t number) { return cells.output_at(number); };
  sweep<1, Direction::forward>(cells.output_pixels(), cell_at, [&](int64_t, const Pixel& cell) {
    Won<T> windows[2][2];  // by how far they lie before the cell's own
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = cell.row - i / 2;
      const int column = cell.column - i % 2;
      Won<T>& window = windows[i / 2][i % 2] = {{}, {~0U, ~0U}};
      if (row < 0 || row >= w.y.output || column < 0 || column >= w.x.output) continue;
      const int64_t first = w.output_pixel(cell.sample, row, column) * channels + lane.channel;
      window.dy = Words<T>::of(Vector<T>::template load<Whole>(in.dy + first, lane.count));
      const auto won = Vector<uint8_t>::load<Whole>(taps + first, lane.count);
      window.taps = reinterpret_cast<const uint2&>(won);
    }
    const auto take_four = [&](int down, int right) {
      const int top = cell.row * w.y.stride - w.y.padding + down;
      const int left = cell.column * w.x.stride - w.x.padding + right;
      const auto is_real = [&](int i) {
        return down + i / 2 < w.y.stride && top + i / 2 >= 0 && top + i / 2 < w.y.input && right + i % 2 < w.x.stride &&
               left + i % 2 >= 0 && left + i % 2 < w.x.input;
      };
      const auto number = [&](int i) { return w.input_pixel(cell.sample, top, left) + (i / 2 * w.x.input + i % 2); };
      Vector<T> x[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (is_real(i))
          x[i] = Vector<T>::template load<Whole>(in.norm.x + number(i) * channels + lane.channel, lane.count);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Words<T> g{};
#pragma unroll
        for (int before = 3; before >= 0; --before) {
          if ((before & i) != 0) continue;
          const int tap_y = down + i / 2 + before / 2 * w.y.stride;
          const int tap_x = right + i % 2 + before % 2 * w.x.stride;
          if (tap_y < w.y.kernel && tap_x < w.x.kernel)
            windows[before / 2][before % 2].add_to(g, tap_y * w.x.kernel + tap_x);
        }
        const Vector<T> gradient = g.vector();
        Vector<T> result;
#pragma unroll
        for (int c = 0; c < kVector; ++c) result.set(c, constants.dx(c, number(i), x[i][c], gradient[c]));
        if (is_real(i)) result.template store<Whole>(dx + number(i) * channels + lane.channel, lane.count);
      }
    };
#pragma unroll 1
    for (int down = 0; down < w.y.stride; down += 2) {
#pragma unroll 1
      for (int right = 0; right < w.x.stride; right += 2) take_four(down, right);
    }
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
  Window cells = window_;
  for (WindowAxis* axis : {&cells.y, &cells.x})
    axis->output = static_cast<int>(ceil_div(axis->input + axis->padding, axis->stride));
  with_layout(dx, [&]<typename T>(Tag<T>, auto whole) {
    launch_sweep(context, norm_unpool_kernel<T, decltype(whole)::value>, dx, dx.as<T>(),
                 NormGradient<T>::of(call, form_), call.inputs.back().as<uint8_t>(), window_, FastWindow(cells));
  });
}

}  // namespace snug
