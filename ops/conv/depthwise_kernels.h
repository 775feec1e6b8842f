#pragma once

namespace snug::cuda {

// The depthwise kernels. depthwise_cuda.cpp puts the type T, the axes Z, Y and X, and the other constants before them.
//
// A thread keeps a few channels, and so a chunk of their filters or of the filters' gradients, in registers. It takes
// one patch at a time: a few pixels of one image, its targets, with the pixels of the other image that their windows
// cover, its sources. The targets lie in the convolution's output, or transposed in its input. The caches serve what
// neighbouring patches share. Every loop over a register array is unrolled.
inline constexpr const char* kDepthwiseKernels = R"(
constexpr int kThreads = kLanes * kRows;
constexpr int kTaps = Z::kernel * Y::kernel * X::kernel;
constexpr int kChunkTaps = Y::chunk * X::chunk;
constexpr int kChunks = Z::kernel * Y::chunks * X::chunks;

// A thread's channels of one pixel.
template <typename E, int Bytes = kChannels * sizeof(E)>
struct alignas(Bytes) Packed {
  unsigned words[Bytes / 4];

  __forceinline__ float get(int c) const {
    if constexpr (sizeof(E) == 4) return __uint_as_float(words[c]);
    else return c % 2 ? widen2<E>(words[c / 2]).y : widen2<E>(words[c / 2]).x;
  }
  __forceinline__ void set(const float (&values)[kChannels]) {
#pragma unroll
    for (int i = 0; i < Bytes / 4; ++i) {
      if constexpr (sizeof(E) == 4) words[i] = __float_as_uint(values[i]);
      else words[i] = narrow2<E>(values[2 * i], values[2 * i + 1]);
    }
  }
};
template <typename E>
struct Packed<E, 2> {
  E value;

  __forceinline__ float get(int) const { return widen(value); }
  __forceinline__ void set(const float (&values)[kChannels]) { value = narrow<E>(values[0]); }
};
using Pack = Packed<T>;

__forceinline__ int first_channel(int lane) { return (blockIdx.x * kLanes + lane) * kChannels; }

// The targets that are equal modulo the stride, which only some of the taps reach.
template <typename A>
struct Phase {
  int offset, first_tap = 0, shift = 0;

  __forceinline__ explicit Phase(int offset) : offset(offset) {
    if (A::phases == 1) return;
    while (first_tap < A::kernel && first_tap * A::dilation % A::phases != offset) ++first_tap;
    if (first_tap < A::kernel) shift = first_tap * A::dilation / A::phases;
  }
  __forceinline__ int tap(int chunk, int i) const { return first_tap + (chunk * A::chunk + i) * A::tap_step; }
};

// A patch along one axis. The bounds over all patches settle most tests when compiling.
template <typename A>
struct Side {
  int target, source;

  __forceinline__ Side(int index, const Phase<A>& phase)
      : target(A::first_target + phase.offset + index % A::lattices * A::phases +
               index / A::lattices * A::patch * A::target_step),
        source(A::first_source - phase.shift + index % A::lattices * A::lattice_step +
               index / A::lattices * A::patch_step) {}

  __forceinline__ bool has_target(int i) const {
    const int offset = i * A::target_step;
    return (A::first_target + offset >= 0 && A::last_target + offset < A::targets) ||
           static_cast<unsigned>(target + offset) < A::targets;
  }
  __forceinline__ static bool may_have_source(int i) {
    return i >= 0 && A::highest_source + i * A::source_step >= 0 && A::lowest_source + i * A::source_step < A::sources;
  }
  __forceinline__ bool has_source(int chunk, int i) const {
    const int offset = i * A::source_step;
    return (A::lowest_source + offset >= 0 && A::highest_source + offset < A::sources) ||
           static_cast<unsigned>(source + chunk * A::chunk_step + offset) < A::sources;
  }
  // The source under a target's tap, or -1.
  __forceinline__ static int source_of(int target, int tap) {
    if (!kTransposed) return target * A::stride + tap;
    return (target - tap) % A::stride == 0 ? (target - tap) / A::stride + A::reach : -1;
  }
  __forceinline__ static int tap_between(int target, int source) {
    return kTransposed ? target - (source - A::reach) * A::stride : source - target * A::stride;
  }
};

struct Chunk {
  int z, y, x;

  __forceinline__ explicit Chunk(unsigned index)
      : z(index / X::chunks / Y::chunks % Z::kernel), y(index / X::chunks % Y::chunks), x(index % X::chunks) {}
};

struct Phases {
  Phase<Y> y{kTransposed ? static_cast<int>(blockIdx.z / X::phases % Y::phases) : 0};
  Phase<X> x{kTransposed ? static_cast<int>(blockIdx.z % X::phases) : 0};

  // The place in the filter of a chunk's tap, or -1 past the filter's edge.
  __forceinline__ int tap(const Chunk& chunk, int i) const {
    const int row = y.tap(chunk.y, i / X::chunk);
    const int column = x.tap(chunk.x, i % X::chunk);
    return row < Y::kernel && column < X::kernel ? (chunk.z * Y::kernel + row) * X::kernel + column : -1;
  }
};

struct Patch {
  long long sample;
  int plane;
  Side<Y> y;
  Side<X> x;

  __forceinline__ Patch(unsigned index, const Phases& phases)
      : sample(index / X::patches / Y::patches / Z::targets),
        plane(index / X::patches / Y::patches % Z::targets),
        y(index / X::patches % Y::patches, phases.y),
        x(index % X::patches, phases.x) {}

  // Calls `use(target, its pixel's number)` for those inside the image.
  template <typename Use>
  __forceinline__ void for_targets(const Use& use) const {
    const long long corner = ((sample * Z::targets + plane) * Y::targets + y.target) * X::targets + x.target;
#pragma unroll
    for (int i = 0; i < Y::patch * X::patch; ++i) {
      const long long row = i / X::patch, column = i % X::patch;
      if (y.has_target(row) && x.has_target(column))
        use(i, corner + (row * Y::target_step * X::targets + column * X::target_step));
    }
  }

  // Calls `use(target, tap, channel, the source's value)` for each product. Loads run a few rows ahead of their use.
  template <typename Use>
  __forceinline__ void for_products(const T* image, const Chunk& chunk, const Use& use) const {
    const int reach = plane + Z::padding - chunk.z * Z::dilation;
    const int z = !kTransposed ? plane * Z::stride - Z::padding + chunk.z * Z::dilation
                               : reach % Z::stride == 0 ? reach / Z::stride : -1;
    if (z < 0 || z >= Z::sources) return;
    image += (((sample * Z::sources + z) * Y::sources + y.source + chunk.y * Y::chunk_step) * X::sources + x.source +
              chunk.x * X::chunk_step) * kSourceChannels;
    Pack sources[Y::span][X::span] = {};
#pragma unroll
    for (int row = -kRowsAhead; row < Y::span; ++row) {
      const long long next = row + kRowsAhead;
#pragma unroll
      for (long long column = 0; column < X::span; ++column) {
        const long long offset = (next * Y::source_step * X::sources + column * X::source_step) * kSourceChannels;
        if (next < Y::span && y.has_source(chunk.y, next) && x.has_source(chunk.x, column))
          sources[next][column] = *reinterpret_cast<const Pack*>(image + offset);
      }
      if (y.may_have_source(row)) multiply_row(sources[row], row, use);
    }
  }

  template <typename Use>
  __forceinline__ static void multiply_row(const Pack (&packs)[X::span], int row, const Use& use) {
    float values[X::span][kChannels];
#pragma unroll
    for (int i = 0; i < X::span * kChannels; ++i)
      values[i / kChannels][i % kChannels] = packs[i / kChannels].get(i % kChannels);
#pragma unroll
    for (int target_row = 0; target_row < Y::patch; ++target_row) {
      const int tap_row = Side<Y>::tap_between(target_row, row);
      if (tap_row < 0 || tap_row >= Y::chunk) continue;
#pragma unroll
      for (int i = 0; i < X::chunk * X::patch * kChannels; ++i) {
        const int tap = i / kChannels / X::patch, target = i / kChannels % X::patch, c = i % kChannels;
        const int source = Side<X>::source_of(target, tap);
        if (Side<X>::may_have_source(source))
          use(target_row * X::patch + target, tap_row * X::chunk + tap, c, values[source][c]);
      }
    }
  }
};

template <typename Use>
__forceinline__ void for_patches(unsigned patches, const Phases& phases, const Use& use) {
  if (first_channel(threadIdx.x) >= kTargetChannels) return;
#pragma unroll 1
  for (unsigned i = blockIdx.y * kRows + threadIdx.y; i < patches; i += gridDim.y * kRows) use(Patch(i, phases));
}

// Adds up the sums of the block's rows in a fixed order, and calls `keep(lane's first channel, index, total)`.
template <typename Sum, int Count, typename Keep>
__forceinline__ void add_rows(const Sum (&sums)[Count], const Keep& keep) {
  constexpr int kBatch = Count * sizeof(Sum) < 64 ? Count : 64 / sizeof(Sum);
  __shared__ Sum shared[kBatch][kThreads + 1];
  const int thread = threadIdx.y * kLanes + threadIdx.x;
#pragma unroll
  for (int first = 0; first < Count; first += kBatch) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kBatch && first + i < Count; ++i) shared[i][thread] = sums[first + i];
    __syncthreads();
#pragma unroll 1
    for (int item = thread; item < kBatch * kLanes; item += kThreads) {
      const int i = item % kBatch, lane = item / kBatch;
      if (first + i >= Count || first_channel(lane) >= kTargetChannels) continue;
      Sum total = 0;
#pragma unroll 8
      for (int row = 0; row < kRows; ++row) total += shared[i][row * kLanes + lane];
      keep(first_channel(lane), first + i, total);
    }
  }
}

// The sums of a thread's channels and of their squares. They are taken around its first pixel, so that a large mean
// cannot swamp the variance in FP32, and leave it as doubles.
struct Moments {
  int pixels = 0;
  float pivots[kChannels] = {}, sums[kChannels] = {}, squares[kChannels] = {};

  __forceinline__ void add(const Pack& pack) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (pixels == 0) pivots[c] = pack.get(c);
      const float offset = pack.get(c) - pivots[c];
      sums[c] += offset;
      squares[c] = fmaf(offset, offset, squares[c]);
    }
    ++pixels;
  }
  __forceinline__ void store(double* part) const {
    double totals[2 * kChannels];
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const double pivot = pivots[c];
      totals[2 * c] = sums[c] + pivot * pixels;
      totals[2 * c + 1] = squares[c] + pivot * (sums[c] + totals[2 * c]);
    }
    add_rows(totals, [&](int first, int i, double total) { part[2 * first + i] = total; });
  }
};

#if WEIGHT_GRADIENT
extern "C" __global__ void __launch_bounds__(kThreads, kBlocks)
    depthwise(T*, const T* __restrict__ dy, const T* __restrict__ x, const unsigned char*, float* partial,
              unsigned patches) {
  const int channel = first_channel(threadIdx.x);
  const Phases phases;
  const Chunk chunk(blockIdx.z);
  float sums[kChannels * kChunkTaps] = {};
  for_patches(patches, phases, [&](const Patch& patch) {
    Pack gradients[Y::patch * X::patch] = {};
    patch.for_targets([&](int i, long long pixel) {
      gradients[i] = *reinterpret_cast<const Pack*>(dy + channel + pixel * kTargetChannels);
    });
    patch.for_products(x + channel / kMultiplier, chunk, [&](int target, int tap, int c, float source) {
      sums[c * kChunkTaps + tap] = fmaf(source, gradients[target].get(c), sums[c * kChunkTaps + tap]);
    });
  });
  add_rows(sums, [&](int first, int i, float total) {
    const int tap = phases.tap(chunk, i % kChunkTaps);
    if (tap >= 0) partial[(1LL * blockIdx.y * kTargetChannels + first + i / kChunkTaps) * kTaps + tap] = total;
  });
}
#else
extern "C" __global__ void __launch_bounds__(kThreads, kBlocks)
    depthwise(T* __restrict__ out, const T* __restrict__ in, const T* __restrict__ filters,
              const unsigned char* __restrict__ mask, float* partial, unsigned patches) {
  // Transposed, a channel gathers from each of the outputs that it fed.
  constexpr int kFilters = kTransposed ? kMultiplier : 1;
  constexpr int kLaneWeights = kChannels * kFilters * kTaps;
  // An odd number of words, so that the lanes meet different banks.
  __shared__ T staged[kLanes][((kLaneWeights * sizeof(T) + 3) / 4 | 1) * 4 / sizeof(T)];
  for (int i = threadIdx.y * kLanes + threadIdx.x; i < kLanes * kLaneWeights; i += kThreads) {
    if (first_channel(i / kLaneWeights) < kTargetChannels)
      staged[i / kLaneWeights][i % kLaneWeights] = filters[1LL * first_channel(0) * kFilters * kTaps + i];
  }
  __syncthreads();

  const int channel = first_channel(threadIdx.x);
  const Phases phases;
  float weights[kChannels][kChunkTaps];
  const auto load_weights = [&](int step) {
#pragma unroll
    for (int i = 0; i < kChannels * kChunkTaps; ++i) {
      const int c = i / kChunkTaps, tap = phases.tap(Chunk(step), i % kChunkTaps);
      const T* filter = staged[threadIdx.x] + (c * kFilters + step / kChunks) * kTaps;
      weights[c][i % kChunkTaps] = tap < 0 ? 0 : widen(filter[tap]);
    }
  };
  if (kFilters * kChunks == 1 && channel < kTargetChannels) load_weights(0);

  float channel_sums[kChannels] = {};
  Moments moments;
  const int measured_samples = kMeasured ? *reinterpret_cast<const long long*>(mask) : 0;
  for_patches(patches, phases, [&](const Patch& patch) {
    unsigned open[Y::patch * X::patch] = {};
    constexpr int kMaskBytes = (kTargetChannels + 7) / 8;
    if (kGated) patch.for_targets([&](int i, long long pixel) { open[i] = (mask + channel / 8)[pixel * kMaskBytes]; });
    float sums[Y::patch * X::patch][kChannels] = {};
#pragma unroll 1
    for (int step = 0; step < kFilters * kChunks; ++step) {
      if (kFilters * kChunks > 1) load_weights(step);
      const T* image = in + (kTransposed ? channel * kMultiplier + step / kChunks : channel / kMultiplier);
      patch.for_products(image, Chunk(step), [&](int target, int tap, int c, float source) {
        sums[target][c] = fmaf(source, weights[c][tap], sums[target][c]);
      });
    }
    patch.for_targets([&](int i, long long pixel) {
#pragma unroll
      for (int c = 0; kGated && c < kChannels; ++c) sums[i][c] = open[i] >> channel % 8 >> c & 1 ? sums[i][c] : 0;
      Pack result;
      result.set(sums[i]);
#pragma unroll
      for (int c = 0; kGated && c < kChannels; ++c) channel_sums[c] += result.get(c);
      // Tuning has no real samples, and must see the whole time.
      if (kMeasured && (patch.sample < measured_samples || measured_samples == 0)) moments.add(result);
      *reinterpret_cast<Pack*>(out + channel + pixel * kTargetChannels) = result;
    });
  });
  if constexpr (kMeasured) moments.store(reinterpret_cast<double*>(partial) + 2LL * blockIdx.y * kTargetChannels);
  if constexpr (kGated) {
    const long long slice = blockIdx.z * gridDim.y + blockIdx.y;
    add_rows(channel_sums,
             [&](int first, int c, float total) { partial[slice * kTargetChannels + first + c] = total; });
  }
}
#endif

// Adds up the blocks' partial sums, with blocks of 8 by 32 threads.
#if WEIGHT_GRADIENT || GATED
extern "C" __global__ void __launch_bounds__(256)
    depthwise_totals(Total* out, const float* __restrict__ partial, int slices) {
  constexpr long long kCount = 1LL * kTargetChannels * (kGated ? 1 : kTaps);
  __shared__ float shared[32][8];
  const long long i = blockIdx.x * 8LL + threadIdx.x;
  float total = 0;
#pragma unroll 4
  for (int slice = threadIdx.y; slice < slices && i < kCount; slice += 32) total += partial[slice * kCount + i];
  shared[threadIdx.y][threadIdx.x] = total;
  __syncthreads();
  if (threadIdx.y > 0 || i >= kCount) return;
  for (int row = 1; row < 32; ++row) total += shared[row][threadIdx.x];
  out[i] = narrow<Total>(total);
}
#endif
)";

}  // namespace snug::cuda
