#pragma once

#include "snug/ops/attention/attention.h"
#include "snug/ops/attention/hopper/warpgroup.cuh"

namespace snug::cuda::hopper {

constexpr int kStages = 3;

/// What the keys' gradient needs to know of a query. The queries' gradient leaves it in the workspace.
struct alignas(kAttentionRowBytes) QueryNote {
  float log2_sum;
  float delta;
  uint32_t draw;
};

struct KeyNotes {
  float shown[kSide];
  uint32_t draws[kSide];
};

/// 64 tokens of the other side: two of its matrices, and notes on each token.
struct alignas(1024) Stage {
  std::byte tiles[2][kTileBytes];
  union {
    KeyNotes keys;
    QueryNote queries[kSide];
  };

  __device__ uint32_t tile(int index) const { return shared_address(tiles[index]); }
};

/// A block of `Groups` warpgroups. Each keeps 64 tokens of `Kept` matrices of one head in shared memory, and all of
/// them meet the other side's tokens a stage at a time. Features beyond the head's size read as zeros.
template <typename T, int Groups, int Kept>
class AttentionBlock {
 public:
  static constexpr int kThreads = Groups * kGroup;
  static constexpr int kTokens = Groups * kSide;
  static constexpr int kSharedBytes = Groups * Kept * kTileBytes + kStages * sizeof(Stage);

  /// A kernel that goes `backwards` through the heads finds the last ones of the kernel before it in the cache.
  __device__ AttentionBlock(const AttentionData& data, int tokens, bool backwards = false) : data_(data) {
    const unsigned blocks = (tokens + kTokens - 1) / kTokens;
    const unsigned number = (backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x) / blocks;
    const auto heads = static_cast<unsigned>(data.form.heads);
    head = {number / heads, number % heads};
    first = blockIdx.x % blocks * kTokens;
    group_first = first + group() * kSide;
  }

  __device__ int token(int half) const { return group_first + own_row(half); }
  __device__ T* start(const TokenRows& rows, int token = 0) const {
    return reinterpret_cast<T*>(rows.data) + data_.start(rows, head, token);
  }

  __device__ uint32_t kept(int index) const { return shared_address(kept_tile(index)); }
  __device__ void keep(int index, const TokenRows& rows) const { copy_tile<kGroup>(kept(index), rows, group_first); }

  /// Calls `work(stage, token, tile)` for each 64 tokens of `a` and `b` in [begin, end), while later ones load. `tile`
  /// is a Tag of the Sums that have a column for each, which are narrow for a last few. `note(stage, token)` runs on 64
  /// threads as a stage is filled, one for each token, and `meanwhile()` while the first stages load.
  template <typename Note, typename Meanwhile, typename Work>
  __device__ void sweep(const TokenRows& a, const TokenRows& b, int begin, int end, const Note& note,
                        const Meanwhile& meanwhile, const Work& work) const {
    const auto fill = [&](int slot, int token) {
      if (token < end) {
        Stage& stage = stages()[slot];
        copy_tile<kThreads>(stage.tile(0), a, token);
        copy_tile<kThreads>(stage.tile(1), b, token);
        if (threadIdx.x < kSide) note(stage, token + static_cast<int>(threadIdx.x));
      }
      close_copy_group();
    };
#pragma unroll
    for (int slot = 0; slot < kStages - 1; ++slot) fill(slot, begin + slot * kSide);
    meanwhile();
    const auto await_stage = [] {
      wait_for_copies<kStages - 2>();
      publish_tiles();
      __syncthreads();
    };
    int slot = 0;
    int token = begin;
    for (; end - token > kNarrow; token += kSide) {
      await_stage();
      fill(slot == 0 ? kStages - 1 : slot - 1, token + (kStages - 1) * kSide);
      work(stages()[slot], token, Tag<Sums<>>());
      slot = slot == kStages - 1 ? 0 : slot + 1;
    }
    if (token < end) {
      await_stage();
      work(stages()[slot], token, Tag<Sums<kNarrow>>());
    }
    wait_for_copies<0>();
    __syncthreads();
  }

  /// After the sweep: writes `sums` times each row's factor, where 0 also clears what is not finite. It passes through
  /// kept tile `index`, so that each thread writes 16 bytes at a time.
  __device__ void store(const TokenRows& rows, int index, const Sums<>& sums, const float (&factors)[2]) const {
    std::byte* tile = kept_tile(index);
#pragma unroll
    for (int i = 0; i < Sums<>::kCount; i += 2) {
      const float factor = factors[half_of(i)];
      *reinterpret_cast<uint32_t*>(tile + swizzled<8>(own_row(half_of(i)), i / 4) + 2 * first_column()) =
          factor == 0 ? 0 : pack_pair<T>(sums.at[i] * factor, sums.at[i + 1] * factor);
    }
    __syncwarp();
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = threadIdx.x % kGroup / 32 * 16 + threadIdx.x % 32 / 8 + 4 * i;
      if (group_first + row >= rows.tokens || chunk * kVector >= data_.form.head_size) continue;
      *reinterpret_cast<uint4*>(start(rows, group_first + row) + chunk * kVector) =
          *reinterpret_cast<const uint4*>(tile + swizzled<8>(row, chunk));
    }
  }

  Head head;
  int first;        // of the block's tokens
  int group_first;  // of the warpgroup's

 private:
  // The shuffle tells the compiler that a warp agrees on it.
  __device__ static int group() { return Groups == 1 ? 0 : __shfl_sync(~0U, threadIdx.x / kGroup, 0); }
  __device__ static Stage* stages() {
    extern __shared__ Stage shared_stages[];
    return shared_stages;
  }
  __device__ std::byte* kept_tile(int index) const {
    return reinterpret_cast<std::byte*>(stages() + kStages) +
           ((group_first - first) / kSide * Kept + index) * kTileBytes;
  }

  template <int Threads>
  __device__ void copy_tile(uint32_t tile, const TokenRows& rows, int token) const {
    constexpr int kRowsAtOnce = Threads / 8;
    static_assert(kSide % kRowsAtOnce == 0);
    const int chunk = threadIdx.x % 8;
    const int row = threadIdx.x % Threads / 8;
    const int stride = static_cast<int>(rows.stride);
    const int real_rows = chunk * kVector < data_.form.head_size ? static_cast<int>(rows.tokens) - token - row : 0;
    const T* source = start(rows) + ((token + row) * stride + chunk * kVector);
#pragma unroll
    for (int below = 0; below < kSide; below += kRowsAtOnce) {
      copy_16(tile + swizzled<8>(row, chunk) + below * 128, source + below * stride, below < real_rows);
    }
  }

  const AttentionData& data_;
};

}  // namespace snug::cuda::hopper
