#pragma once

#include <array>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/cuda/pixels.cuh"

// The geometry of the depthwise kernels. A patch is a few pixels of one image, its targets, and the pixels of the other
// image that their windows cover, its sources. The targets lie in the convolution's output, or transposed in its input.
namespace snug::cuda {

/// Calls `use(i, j)` in loops that are unrolled, so that arrays indexed by them stay in registers.
template <int Outer, int Inner, typename Use>
__device__ __forceinline__ void for_constants(const Use& use) {
#pragma unroll
  for (int i = 0; i < Outer; ++i) {
#pragma unroll
    for (int j = 0; j < Inner; ++j) use(i, j);
  }
}

struct PatchAxis {
  int targets;  // the two images' extents
  int sources;
  int first_target;  // where the first patch starts in each
  int first_source;
  Divisor patches;
};

struct PatchGrid {
  PatchAxis y;
  PatchAxis x;
  int patches;
  int channels;
};

template <typename T, int Kernel, int Stride, bool Transposed>
class Patch {
  // A block's patches lie side by side, so tall ones share the most. The sources must fit the registers.
  static constexpr int kRows = Transposed || Stride == 1 ? 4 : Kernel == 3 ? 2 : 1;
  static constexpr int kColumns = 2;
  static constexpr int kReach = (Kernel - 1) / Stride;  // how far back the first window over an input pixel may be

  static constexpr int step(int targets) { return Transposed ? targets / Stride : targets * Stride; }
  static constexpr int span(int targets) { return step(targets) + (Transposed ? kReach : Kernel - Stride); }
  static constexpr int kSourceRows = span(kRows);
  static constexpr int kSourceColumns = span(kColumns);

 public:
  static constexpr bool kTransposed = Transposed;
  static constexpr int kTaps = Kernel * Kernel;
  static constexpr int kTargets = kRows * kColumns;
  /// A thread's: as many as leave room in the registers for their filters.
  static constexpr int kChannels = (Kernel == 3 ? 8 : 4) / sizeof(T);

  /// A thread's channels of one pixel.
  struct alignas(kChannels * sizeof(T)) Pack {
    using Word = std::conditional_t<kChannels * sizeof(T) == 8, uint2, uint32_t>;
    T at[kChannels];

    __device__ float operator[](int i) const { return static_cast<float>(at[i]); }
    __device__ static Pack load(const T* source, bool real = true) {
      Pack pack;
      reinterpret_cast<Word&>(pack) = real ? __ldg(reinterpret_cast<const Word*>(source)) : Word{};
      return pack;
    }
    __device__ void store(T* target) const { *reinterpret_cast<Word*>(target) = reinterpret_cast<const Word&>(*this); }
  };

  static PatchGrid grid(const ConvShape& shape) {
    int64_t patches = shape.samples;
    const auto axis = [&](const WindowAxis& a, int side) {
      // Transposed, a patch starts where a window does, so that its taps are known when compiling.
      PatchAxis result = Transposed ? PatchAxis{a.input, a.output, -(a.padding % Stride), a.padding / Stride - kReach}
                                    : PatchAxis{a.output, a.input, 0, -a.padding};
      const int64_t count = ceil_div(result.targets - result.first_target, side);
      result.patches = Divisor(count);
      patches *= count;
      return result;
    };
    return {axis(shape.y, kRows), axis(shape.x, kColumns), static_cast<int>(patches), static_cast<int>(shape.groups)};
  }

  /// This thread's first.
  __device__ static int channel() { return (blockIdx.x * blockDim.x + threadIdx.x) * kChannels; }

  /// Calls `use(patch)` for this thread's patches.
  template <typename Use>
  __device__ static void for_each(const PatchGrid& grid, const Use& use) {
    if (channel() >= grid.channels) return;
    for (int i = blockIdx.y * blockDim.y + threadIdx.y; i < grid.patches; i += gridDim.y * blockDim.y)
      use(Patch(grid, i));
  }

  /// Calls `use(target, source, tap, channel)` for each product in a patch.
  template <typename Use>
  __device__ static void for_taps(const Use& use) {
    const auto tap = [](int target, int source) {
      return Transposed ? target - (source - kReach) * Stride : source - target * Stride;
    };
    for_constants<kSourceRows * kSourceColumns, kTargets>([&](int source, int target) {
      const int y = tap(target / kColumns, source / kSourceColumns);
      const int x = tap(target % kColumns, source % kSourceColumns);
      if (y < 0 || y >= Kernel || x < 0 || x >= Kernel) return;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) use(target, source, y * Kernel + x, c);
    });
  }

  /// With zeros outside the image.
  __device__ auto load_sources(const T* image) const {
    std::array<Pack, kSourceRows * kSourceColumns> packs;
    const Corner corner{sample_, grid_.y.first_source + row_ * step(kRows),
                        grid_.x.first_source + column_ * step(kColumns), grid_.y.sources, grid_.x.sources};
    for_constants<kSourceRows, kSourceColumns>([&](int y, int x) {
      packs[y * kSourceColumns + x] =
          Pack::load(image + (corner.pixel(y, x) * grid_.channels + channel()), corner.inside(y, x));
    });
    return packs;
  }

  /// Calls `use(target, its pixel's number)` for those inside the image.
  template <typename Use>
  __device__ void for_targets(const Use& use) const {
    const Corner corner{sample_, grid_.y.first_target + row_ * kRows, grid_.x.first_target + column_ * kColumns,
                        grid_.y.targets, grid_.x.targets};
    for_constants<kRows, kColumns>([&](int y, int x) {
      if (corner.inside(y, x)) use(y * kColumns + x, corner.pixel(y, x));
    });
  }

 private:
  // A convolution's tensors have fewer than 2^31 elements.
  struct Corner {
    int sample, row, column, height, width;

    __device__ bool inside(unsigned y, unsigned x) const { return row + y < height && column + x < width; }
    __device__ unsigned pixel(unsigned y, unsigned x) const { return (sample * height + row + y) * width + column + x; }
  };

  __device__ Patch(const PatchGrid& grid, int index)
      : grid_(grid),
        sample_(grid.y.patches.quotient(grid.x.patches.quotient(index))),
        row_(grid.y.patches.remainder(grid.x.patches.quotient(index))),
        column_(grid.x.patches.remainder(index)) {}

  const PatchGrid& grid_;
  int sample_;
  int row_;  // among the patches
  int column_;
};

}  // namespace snug::cuda
