#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/cuda/tensor_core.cuh"
#include "snug/ops/linear/tiled_product.h"

namespace snug::cuda {
namespace {

constexpr int kRows = 128;  // of a tile
constexpr int kDepth = 64;  // of a stage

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
  Factors first;
  const float* scales;
  const float* bias;
  const PieceInfo* piece;
  int64_t sample_rows;
};

// A block keeps its columns and walks down the rows. The factors stream through two stages without a pause between
// tiles, and the result passes through a staging tile, so that global memory is only
// ever touched in whole rows. What a tile has beyond the matrices is zeros.
template <typename T, int Columns>
class TileWalk {
 public:
  static constexpr int kChunks = Columns / kVector;
  static constexpr int kLeftBytes = kRows * kDepth * 2;
  static constexpr int kStageBytes = kLeftBytes + Columns * kDepth * 2;
  static constexpr int kStaging = 2 * kStageBytes;
  static constexpr int kSharedBytes = kStaging + kRows * Columns * 2;

  __device__ TileWalk(const Operands& operands, std::byte* shared)
      : o_(operands), shared_(shared), base_(shared_address(shared)), column_(blockIdx.x * operands.band) {}

  __device__ void run() {
    const int first_stages = o_.first.stages();
    const int stages = first_stages + o_.main.stages();
    const int64_t step = static_cast<int64_t>(gridDim.y) * kRows;
    const auto fetch = [&](int64_t row, int stage, int buffer) {
      if (row < o_.rows)
        fetch_stage(stage < first_stages ? o_.first : o_.main, row, stage < first_stages ? stage : stage - first_stages,
                    buffer);
    };
    int buffer = 0;
    fetch(blockIdx.y * kRows, 0, buffer);
    for (int64_t row = blockIdx.y * kRows; row < o_.rows; row += step) {
      float sums[kWarpRows / 16][4][4] = {};
      for (int stage = 0; stage < stages; ++stage, buffer ^= 1) {
        wait_for_copies();
        __syncthreads();
        stage + 1 < stages ? fetch(row, stage + 1, buffer ^ 1) : fetch(row + step, 0, buffer ^ 1);
        if (stage == first_stages) scale(sums);
        const int end = stage < first_stages ? o_.first.depth : first_stages * kDepth + o_.main.depth;
        multiply(sums, buffer, end - stage * kDepth);
      }
      stage_result(sums);
      __syncthreads();
      store_result(row);
    }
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
    fetch_tile<kDepth, kChunks>(left + kLeftBytes, factors.right + at * o_.columns + column_, o_.columns,
                                factors.depth - at, real_columns());
  }

  __device__ void multiply(Sums& sums, int buffer, int real_depth) const {
    const Thread t;
    if (t.warp_column() >= real_columns()) return;
    const uint32_t left = base_ + buffer * kStageBytes;
    const uint32_t right = left + kLeftBytes;
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      if (k == kDepth / 32 && real_depth <= kDepth / 2) break;
      uint32_t b[2][4];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int column = t.warp_column() + j * 16 + t.lane() / 16 * 8;
        load_matrices<true>(b[j], right + swizzled<kChunks>(k * 16 + t.lane() % 16, column / kVector));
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
      const float2 bias = per_column(t, o_.bias, j);
#pragma unroll
      for (int i = 0; i < kWarpRows / 8; ++i) {
        const uint32_t chunk = swizzled<kChunks>(t.warp_row() + i * 8 + t.lane() / 4, t.warp_column() / kVector + j);
        auto& pair = reinterpret_cast<Two<T>*>(shared_ + kStaging + chunk)[t.lane() % 4];
        pair = round_two<T>(sums[i / 2][j][i % 2 * 2] + bias.x, sums[i / 2][j][i % 2 * 2 + 1] + bias.y);
      }
    }
  }

  __device__ void store_result(int64_t first_row) const {
    const Thread t;
    const int chunk = t.index % kChunks;
    if (chunk * kVector >= real_columns()) return;
    const int64_t real_rows = o_.piece->samples * o_.sample_rows;
#pragma unroll
    for (int turn = 0; turn < kRows / kRowsAtOnce; ++turn) {
      const int i = turn * kRowsAtOnce + t.index / kChunks;
      const int64_t row = first_row + i;
      if (row >= o_.rows) break;
      auto values = Vector<T>::load(reinterpret_cast<const T*>(shared_ + kStaging + swizzled<kChunks>(i, chunk)));
      if (row >= real_rows) values = {};
      values.store(reinterpret_cast<T*>(o_.out) + row * o_.columns + column_ + chunk * kVector);
    }
  }

  const Operands& o_;
  std::byte* shared_;
  uint32_t base_;
  int column_;
};

template <typename T, int Columns>
__global__ void __launch_bounds__(kThreads, Columns == 64 ? 3 : 2)
    tiled_kernel(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(128) std::byte shared[];
  TileWalk<T, Columns>(operands, shared).run();
}

template <typename T, int Columns>
void launch_tiles(Context& context, Operands operands) {
  constexpr int kShared = TileWalk<T, Columns>::kSharedBytes;
  const auto kernel = tiled_kernel<T, Columns>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kShared), "reserve shared memory");
  // Blocks of equal width keep in step, so that their parts of a row meet in L2.
  const auto [bands, chunks] = Bands::of(operands.columns / kVector, Columns / kVector, sizeof(Vector<T>));
  operands.band = chunks * kVector;
  const int64_t most = ceil_div(operands.rows, kRows);
  const auto slices = static_cast<int>(std::clamp<int64_t>(resident_blocks(context, kernel, kShared) / bands, 1, most));
  launch(context, kernel, {dim3(bands, slices), kThreads, kShared}, operands);
}

Factors factors_of(const Tensor& left, const Tensor& right) {
  return {left.as<Element>(), right.as<Element>(), static_cast<int>(left.channels())};
}

// A card also runs what was compiled for an older one, and in Turing's code Ampere's instructions are traps.
struct CompiledTiles {
  cudaFuncAttributes attributes{};

  explicit CompiledTiles(Context& /*context*/) {
    check(cudaFuncGetAttributes(&attributes, tiled_kernel<__half, 128>), "describe a kernel");
  }
};

}  // namespace

bool tiled_product_runs(int architecture, int compiled_for, const TwoProducts& products) {
  return std::min(architecture, compiled_for) >= 80 && products.in_whole_vectors();
}

bool tiled_product_runs(Context& context, const TwoProducts& products) {
  return tiled_product_runs(context.architecture(), context.library<CompiledTiles>().attributes.ptxVersion, products);
}

void run_tiled(Context& context, const TwoProducts& products) {
  const Tensor& out = products.out;
  const Operands operands{.out = out.as<Element>(),
                          .rows = out.rows(),
                          .columns = static_cast<int>(out.channels()),
                          .main = factors_of(products.left, products.right),
                          .first = factors_of(products.first_left, products.first_right),
                          .scales = products.scales,
                          .bias = products.constant,
                          .piece = products.piece,
                          .sample_rows = out.rows() / out.shape[0]};
  // A tile costs about the same however full it is, so wide ones are faster.
  with_half(out.dtype, [&]<typename T>(Tag<T>) {
    out.channels() > 64 ? launch_tiles<T, 128>(context, operands) : launch_tiles<T, 64>(context, operands);
  });
}

}  // namespace snug::cuda
