#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/cuda/tensor_core.cuh"
#include "snug/ops/linear/tiled_product.h"
#include "snug/ops/norm/batch_norm.h"

namespace snug::cuda {
namespace {

constexpr int kRows = 128;  // of a tile
constexpr int kDepth = 64;  // of a stage

enum class Mode { forward, gated, two_products };

using Element = uint16_t;  // of either 16-bit type, where it is only moved

struct Factors {
  const Element* left = nullptr;
  const Element* right = nullptr;
  int depth = 0;

  __device__ int stages() const { return (depth + kDepth - 1) / kDepth; }
};

struct Operands {
  Element* out;
  int64_t rows;
  int columns;
  int band;  // the columns of a block, which may be fewer than a tile has
  Factors main;
  Factors first;  // for two products
  const float* scales;
  const float* bias;
  const Element* addend;
  FastWindow addend_pixels;
  float ceiling;  // of the ReLU
  uint8_t* mask;
  float2* partial;
  const PieceInfo* piece;
  int64_t sample_rows;
};

// A block keeps its columns and walks down the rows. The factors stream through two stages without a pause between
// tiles, and the result passes through a staging tile, where the addend waits for it, so that global memory is only
// ever touched in whole rows. What a tile has beyond the matrices is zeros.
template <typename T, int Columns, Mode Kind>
class TileWalk {
 public:
  static constexpr int kChunks = Columns / kVector;
  static constexpr int kLeftBytes = kRows * kDepth * 2;
  static constexpr int kStageBytes = kLeftBytes + Columns * kDepth * 2;
  static constexpr int kStaging = 2 * kStageBytes;
  static constexpr int kMask = kStaging + kRows * Columns * 2;
  static constexpr int kSharedBytes = kMask + kRows * kChunks;

  __device__ TileWalk(const Operands& operands, std::byte* shared)
      : o_(operands), shared_(shared), base_(shared_address(shared)), column_(blockIdx.x * operands.band) {}

  __device__ void run() {
    const int first_stages = Kind == Mode::two_products ? o_.first.stages() : 0;
    const int stages = first_stages + o_.main.stages();
    const int64_t step = static_cast<int64_t>(gridDim.y) * kRows;
    const auto fetch = [&](int64_t row, int stage, int buffer) {
      if (row < o_.rows)
        fetch_stage(stage < first_stages ? o_.first : o_.main, row, stage < first_stages ? stage : stage - first_stages,
                    buffer);
      close_copy_group();
    };
    int buffer = 0;
    fetch(blockIdx.y * kRows, 0, buffer);
    for (int64_t row = blockIdx.y * kRows; row < o_.rows; row += step) {
      float sums[kWarpRows / 16][4][4] = {};
      for (int stage = 0; stage < stages; ++stage, buffer ^= 1) {
        // The addend's group follows stage 1's, and may still be on its way.
        stage == 1 ? wait_for_copies<1>() : wait_for_copies<0>();
        __syncthreads();
        stage + 1 < stages ? fetch(row, stage + 1, buffer ^ 1) : fetch(row + step, 0, buffer ^ 1);
        if (stage == 0) fetch_epilogue(row);
        if (Kind == Mode::two_products && stage == first_stages) scale(sums);
        const int end = stage < first_stages ? o_.first.depth : first_stages * kDepth + o_.main.depth;
        multiply(sums, buffer, end - stage * kDepth);
      }
      if (stages <= 2 && (Kind == Mode::gated || (Kind == Mode::forward && o_.addend))) {
        stages == 1 ? wait_for_copies<0>() : wait_for_copies<1>();
        __syncthreads();
      }
      stage_result(sums);
      __syncthreads();
      store_result(row);
    }
    if (Kind == Mode::gated) store_channel_sums();
  }

 private:
  static constexpr int kWarpsAcross = Columns / 32;
  static constexpr int kWarpRows = kRows / (kThreads / 32 / kWarpsAcross);
  static constexpr int kRowsAtOnce = kThreads / kChunks;
  using Sums = float[kWarpRows / 16][4][4];

  // Read anew by each phase. Otherwise the compiler works out every phase's addresses once, and spills them.
  struct Thread {
    unsigned index;

    __device__ Thread() { asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index)); }
    __device__ int lane() const { return index % 32; }
    __device__ int warp_row() const { return index / 32 / kWarpsAcross * kWarpRows; }
    __device__ int warp_column() const { return index / 32 % kWarpsAcross * 32; }
  };

  // Copies `Rows` rows of `Chunks`, of which the first `real_rows` and `real_columns` exist.
  template <int Rows, int Chunks>
  __device__ static void fetch_tile(uint32_t target, const Element* source, int stride, int real_rows,
                                    int real_columns) {
    const Thread t;
    const int chunk = t.index % Chunks;
    if (chunk * kVector >= real_columns) real_rows = 0;
#pragma unroll
    for (int i = 0; i < Rows * Chunks / kThreads; ++i) {
      const int row = i * (kThreads / Chunks) + t.index / Chunks;
      copy_16(target + swizzled<Chunks>(row, chunk), source + (row < real_rows ? row * stride + chunk * kVector : 0),
              row < real_rows);
    }
  }

  __device__ int real_columns() const { return min(o_.band, o_.columns - column_); }
  __device__ int rows_from(int64_t row) const { return static_cast<int>(std::min<int64_t>(o_.rows - row, +kRows)); }

  __device__ void fetch_stage(const Factors& factors, int64_t row, int stage, int buffer) const {
    const uint32_t left = base_ + buffer * kStageBytes;
    const int at = stage * kDepth;
    fetch_tile<kRows, kDepth / kVector>(left, factors.left + row * factors.depth + at, factors.depth, rows_from(row),
                                        factors.depth - at);
    if (Kind == Mode::forward) {
      fetch_tile<Columns, kDepth / kVector>(left + kLeftBytes, factors.right + column_ * factors.depth + at,
                                            factors.depth, real_columns(), factors.depth - at);
    } else {
      fetch_tile<kDepth, kChunks>(left + kLeftBytes, factors.right + at * o_.columns + column_, o_.columns,
                                  factors.depth - at, real_columns());
    }
  }

  __device__ void fetch_epilogue(int64_t row) const {
    const Thread t;
    if (Kind == Mode::gated && o_.addend_pixels.strided()) {
      const int chunk = t.index % kChunks;
#pragma unroll 2
      for (int i = t.index / kChunks; i < kRows; i += kRowsAtOnce) {
        const int64_t source = row + i < o_.rows ? o_.addend_pixels.sampling_pixel(row + i) : -1;
        copy_16(base_ + kStaging + swizzled<kChunks>(i, chunk),
                o_.addend + (source < 0 ? 0 : source * o_.columns + column_ + chunk * kVector), source >= 0);
      }
    } else if (Kind != Mode::two_products && o_.addend) {
      fetch_tile<kRows, kChunks>(base_ + kStaging, o_.addend + row * o_.columns + column_, o_.columns, rows_from(row),
                                 real_columns());
    }
    const int mask_row = t.index / (kChunks / 8);
    if (Kind == Mode::gated && mask_row < rows_from(row)) {
      copy_8(base_ + kMask + t.index * 8, mask_at(row + mask_row) + t.index % (kChunks / 8) * 8);
    }
    close_copy_group();
  }

  __device__ uint8_t* mask_at(int64_t row) const { return o_.mask + row * (o_.columns / kVector) + column_ / kVector; }

  __device__ void multiply(Sums& sums, int buffer, int real_depth) const {
    const Thread t;
    if (Kind == Mode::two_products && t.warp_column() >= real_columns()) return;  // its result is the narrow one
    const uint32_t left = base_ + buffer * kStageBytes;
    const uint32_t right = left + kLeftBytes;
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      if (k == kDepth / 32 && real_depth <= kDepth / 2) break;
      uint32_t b[2][4];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int column = t.warp_column() + j * 16 + t.lane() / 16 * 8;
        if (Kind == Mode::forward) {
          load_matrices<false>(b[j],
                               right + swizzled<kDepth / kVector>(column + t.lane() % 8, k * 2 + t.lane() / 8 % 2));
        } else {
          load_matrices<true>(b[j], right + swizzled<kChunks>(k * 16 + t.lane() % 16, column / kVector));
        }
      }
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        uint32_t a[4];
        load_matrices<false>(
            a, left + swizzled<kDepth / kVector>(t.warp_row() + i * 16 + t.lane() % 16, k * 2 + t.lane() / 16));
#pragma unroll
        for (int j = 0; j < 4; ++j) multiply_add<T>(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  // This lane's two columns of the warp's j-th eight.
  __device__ float2 per_column(const Thread& t, const float* values, int j) const {
    const int column = min(column_ + t.warp_column() + j * 8, o_.columns - 8) + t.lane() % 4 * 2;
    return __ldg(reinterpret_cast<const float2*>(values + column));
  }

  __device__ void scale(Sums& sums) const {
    const Thread t;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float2 factor = per_column(t, o_.scales, j);
#pragma unroll
      for (int i = 0; i < kWarpRows / 4; ++i) sums[i / 4][j][i % 4] *= i % 2 ? factor.y : factor.x;
    }
  }

  __device__ void stage_result(const Sums& sums) const {
    const Thread t;
    if (t.warp_column() >= real_columns()) return;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float2 bias = Kind == Mode::gated ? float2{} : per_column(t, o_.bias, j);
#pragma unroll
      for (int i = 0; i < kWarpRows / 8; ++i) {
        const uint32_t chunk = swizzled<kChunks>(t.warp_row() + i * 8 + t.lane() / 4, t.warp_column() / kVector + j);
        auto& pair = reinterpret_cast<Two<T>*>(shared_ + kStaging + chunk)[t.lane() % 4];
        const float2 addend = Kind != Mode::two_products && o_.addend ? float2{pair.x, pair.y} : float2{};
        pair = round_two<T>(sums[i / 2][j][i % 2 * 2] + bias.x + addend.x,
                            sums[i / 2][j][i % 2 * 2 + 1] + bias.y + addend.y);
      }
    }
  }

  __device__ void store_result(int64_t first_row) {
    const Thread t;
    const int chunk = t.index % kChunks;
    if (chunk * kVector >= real_columns()) return;
    const int64_t real_rows = Kind == Mode::two_products ? o_.piece->samples * o_.sample_rows : o_.rows;
#pragma unroll
    for (int turn = 0; turn < kRows / kRowsAtOnce; ++turn) {
      const int i = turn * kRowsAtOnce + t.index / kChunks;
      const int64_t row = first_row + i;
      if (row >= o_.rows) break;
      auto values = Vector<T>::load(reinterpret_cast<const T*>(shared_ + kStaging + swizzled<kChunks>(i, chunk)));
      if (Kind == Mode::forward && o_.mask) mask_at(row)[chunk] = rectify_and_mask(values);
      if (Kind == Mode::two_products && row >= real_rows) values = {};
      if (Kind == Mode::gated) {
        const auto open = static_cast<unsigned>(shared_[kMask + i * kChunks + chunk]);
#pragma unroll
        for (int e = 0; e < kVector; ++e) {
          if (!(open >> e & 1)) values.at[e] = T();
          channel_sums_[e] += values[e];
        }
      }
      values.store(reinterpret_cast<T*>(o_.out) + row * o_.columns + column_ + chunk * kVector);
    }
  }

  __device__ unsigned rectify_and_mask(Vector<T>& values) const {
    const Two<T> ceiling = round_two<T>(o_.ceiling, o_.ceiling);
    unsigned open = 0;
#pragma unroll
    for (int e = 0; e < kVector; e += 2) {
      auto& pair = reinterpret_cast<Two<T>&>(values.at[e]);
      open |= __hgt2_mask(pair, Two<T>{}) & __hlt2_mask(pair, ceiling) & (0x20001U << e);
      pair = __hmin2_nan(__hmax2_nan(pair, Two<T>{}), ceiling);
    }
    return open | open >> 16;
  }

  __device__ void store_channel_sums() const {
    const Thread t;
    auto* all = reinterpret_cast<float*>(shared_ + kStaging);
    __syncthreads();
#pragma unroll
    for (int e = 0; e < kVector; ++e) all[t.index * kVector + e] = channel_sums_[e];
    __syncthreads();
    if (t.index >= Columns) return;
    float total = 0;
    for (int i = 0; i < kRowsAtOnce; ++i) total += all[i * Columns + t.index];
    o_.partial[static_cast<int64_t>(blockIdx.y) * o_.columns + column_ + t.index] = {total, 0};
  }

  const Operands& o_;
  std::byte* shared_;
  uint32_t base_;
  int column_;
  float channel_sums_[kVector] = {};
};

template <typename T, int Columns, Mode Kind>
__global__ void __launch_bounds__(kThreads, Columns == 64 ? 3 : 2)
    tiled_kernel(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(128) std::byte shared[];
  TileWalk<T, Columns, Kind>(operands, shared).run();
}

template <typename T, int Columns, Mode Kind>
int launch_tiles(Context& context, const Tensor& out, Operands operands) {
  constexpr int kShared = TileWalk<T, Columns, Kind>::kSharedBytes;
  const auto kernel = tiled_kernel<T, Columns, Kind>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared), "reserve shared memory");
  // Blocks of equal width keep in step, so that their parts of a row meet in L2.
  const auto [bands, chunks] = Bands::of(operands.columns / kVector, Columns / kVector, sizeof(Vector<T>));
  operands.band = chunks * kVector;
  const int64_t most = std::min(ceil_div(operands.rows, kRows), norm_slices(out, true));
  const auto slices = static_cast<int>(std::clamp<int64_t>(resident_blocks(context, kernel, kShared) / bands, 1, most));
  launch(context, kernel, {dim3(bands, slices), kThreads, kShared}, operands);
  return slices;
}

template <Mode Kind>
int run(Context& context, const Tensor& out, Operands operands) {
  operands.out = out.as<Element>();
  operands.rows = out.rows();
  operands.columns = static_cast<int>(out.channels());
  operands.sample_rows = out.rows() / out.shape[0];
  // A tile costs about the same however full it is, so wide ones are faster. The gated product's must be full.
  const bool wide = Kind == Mode::gated ? out.channels() % 128 == 0 : out.channels() > 64;
  int slices = 0;
  with_half(out.dtype, [&]<typename T>(Tag<T>) {
    slices =
        wide ? launch_tiles<T, 128, Kind>(context, out, operands) : launch_tiles<T, 64, Kind>(context, out, operands);
  });
  return slices;
}

Factors factors_of(const Tensor& left, const Tensor& right) {
  return {left.as<Element>(), right.as<Element>(), static_cast<int>(left.channels())};
}

// A card also runs what was compiled for an older one, and in Turing's code Ampere's instructions are traps.
struct CompiledTiles {
  cudaFuncAttributes attributes{};

  explicit CompiledTiles(Context& /*context*/) {
    check(cudaFuncGetAttributes(&attributes, tiled_kernel<__half, 128, Mode::forward>), "describe a kernel");
  }
};

}  // namespace

bool tiled_product_runs(int architecture, int compiled_for, const TensorType& left, const TensorType& out) {
  const auto fits = [](int64_t channels) { return channels % kVector == 0 && channels <= 1 << 15; };
  return std::min(architecture, compiled_for) >= 80 && is_half(out.dtype) && fits(left.channels()) &&
         fits(out.channels());
}

bool tiled_product_runs(Context& context, const TensorType& left, const TensorType& out) {
  return tiled_product_runs(context.architecture(), context.library<CompiledTiles>().attributes.ptxVersion, left, out);
}

void tiled_forward(Context& context, const Tensor& out, const Tensor& left, const Tensor& filters, const float* bias,
                   const Tensor* residual, Activation relu, uint8_t* mask) {
  run<Mode::forward>(context, out,
                     {.main = factors_of(left, filters),
                      .bias = bias,
                      .addend = residual ? residual->as<Element>() : nullptr,
                      .ceiling = relu.ceiling,
                      .mask = mask});
}

int tiled_gated(Context& context, const Tensor& out, const Tensor& left, const Tensor& right, const Tensor* addend,
                const Window& addend_pixels, const uint8_t* mask, float2* partial) {
  return run<Mode::gated>(context, out,
                          {.main = factors_of(left, right),
                           .addend = addend ? addend->as<Element>() : nullptr,
                           .addend_pixels = FastWindow(addend_pixels),
                           .mask = const_cast<uint8_t*>(mask),
                           .partial = partial});
}

void tiled_two_products(Context& context, const Tensor& out, const Tensor& first_left, const Tensor& first_right,
                        const float* scales, const Tensor& left, const Tensor& right, const float* constant,
                        const PieceInfo* piece) {
  run<Mode::two_products>(context, out,
                          {.main = factors_of(left, right),
                           .first = factors_of(first_left, first_right),
                           .scales = scales,
                           .bias = constant,
                           .piece = piece});
}

}  // namespace snug::cuda
