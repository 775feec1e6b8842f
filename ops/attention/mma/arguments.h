#pragma once

#include <cstdint>

#include "snug/ops/attention/score_axes.h"
#include "snug/ops/mma/tensor_map.h"

// What the host tells attention's tensor-core kernels. NVRTC compiles this too.
namespace snug::mma {

/// What a kernel makes. Every sum is one block's, so every run gives the same bits.
enum class Job : uint8_t {
  result,
  query_gradient,
  bias_gradient,
  key_gradient,
  value_gradient,
  key_and_value_gradient
};

constexpr int kMostChunksAhead = 8;
constexpr int kMostWords = 6;

/// A kernel is compiled for these. Its block owns some tokens of one side, queries or keys, and sweeps over the other
/// side a step at a time.
struct Spec {
  Job job = Job::result;
  bool bf16 = false;
  bool turing = false;  // which has only m16n8k8, and no asynchronous copies
  bool hopper = false;  // whose products take four warps, and whose copies take whole tiles

  // As in AttentionForm. They turn most addresses into constants. The samples are not among them.
  int head_size = 0;
  int sequences = 1;
  int heads = 1;
  int sharing = 1;
  int queries = 0;
  int keys = 0;
  int behind = 0;
  int ahead = 0;
  int query_bias_stride = 0;
  int key_bias_stride = 0;
  bool packed = false;
  bool masked = false;
  bool segmented = false;
  bool biased = false;
  bool drops = false;
  bool written_dropout = false;
  bool fills = false;

  int warps = 4;
  int tiles = 1;            // of 16 tokens, in each warp
  int step = 16;            // in tokens
  int narrow_step = 0;      // what a step works on if it has no more to see, or 0
  bool holds = false;       // its own tokens in registers, before Hopper
  int stages = 2;           // of shared memory, each for one step
  int ahead_steps = 1;      // that travel while it works on one
  bool prefetches = false;  // on Turing, the next step in registers
  int resident_blocks = 1;  // that its registers must leave room for

  constexpr bool owns_keys() const { return job >= Job::key_gradient; }
  constexpr bool needs_slopes() const { return job != Job::result && job != Job::value_gradient; }
  constexpr bool tagged() const { return masked || segmented; }
  constexpr bool draws() const { return drops && !written_dropout; }
  constexpr int own_count() const { return owns_keys() ? keys : queries; }
  constexpr int other_count() const { return owns_keys() ? queries : keys; }
  constexpr int own_matrices() const { return needs_slopes() ? 2 : 1; }
  constexpr int heads_met() const { return owns_keys() ? sharing : 1; }
  /// A team is the warps that multiply together.
  constexpr int team_tokens() const { return hopper ? 64 : 16 * tiles; }
  constexpr int threads() const { return 32 * warps; }
  constexpr int own_tokens() const { return 16 * tiles * warps; }
  /// Products take 16 features at a time.
  constexpr int slabs() const { return (head_size + 15) / 16; }

  /// Shared memory holds one or two matrices of the block's own tokens, two of the other side's for each stage, and
  /// then each stage's notes: a few words on each token.
  constexpr int row_bytes() const { return hopper ? (head_size + 63) / 64 * 128 : (head_size + 31) / 32 * 64; }
  /// A matrix lies in panels whose rows have so many 16-byte chunks. A row's are permuted, so that eight rows of one
  /// column fall in different banks.
  constexpr int chunk_run() const { return row_bytes() % 128 == 0 ? 8 : 4; }
  /// Of each of a step's matrices, in a thread's registers.
  constexpr int chunks_ahead() const {
    return prefetches ? (step * chunk_run() + threads() - 1) / threads() * (row_bytes() / 16 / chunk_run()) : 0;
  }
  constexpr int own_matrix(int index) const { return index * own_tokens() * row_bytes(); }
  constexpr int stage_matrix(int stage, int index) const {
    return own_matrix(own_matrices()) + (2 * stage + index) * step * row_bytes();
  }
  constexpr bool notes_shown() const { return masked && !owns_keys(); }
  constexpr int shown_word() const { return 0; }
  constexpr int segment_word() const { return notes_shown() ? 1 : 0; }
  constexpr int draw_word() const { return segment_word() + (segmented ? 1 : 0); }
  constexpr int sum_word() const { return draw_word() + (draws() ? 1 : 0); }
  constexpr int delta_word() const { return sum_word() + 1; }
  constexpr int peak_word() const { return sum_word() + 2; }
  constexpr int words() const { return sum_word() + (owns_keys() ? 2 + (biased ? 1 : 0) : 0); }
  constexpr int notes(int stage, int word) const {
    return stage_matrix(stages, 0) + (stage * words() + word) * step * 4;
  }
  /// On Hopper the barriers follow.
  constexpr int own_barrier() const { return notes(stages, 0); }
  constexpr int full_barrier(int stage) const { return own_barrier() + 8 + 16 * stage; }
  constexpr int empty_barrier(int stage) const { return full_barrier(stage) + 8; }
  /// Before the first step, 16 bytes for each warp. Turing has no room but in a stage.
  constexpr int scratch() const { return hopper ? full_barrier(stages) : stage_matrix(stages - 1, 0); }
  constexpr int shared_bytes() const { return hopper ? scratch() + 16 * warps : notes(stages, 0); }
};

/// What the keys' gradient needs to know of a query. The queries' gradient leaves it in the workspace.
struct alignas(16) QueryNote {
  float log2_sum;
  float delta;  // dy . y, without dropout's scale
  float peak;
  uint32_t draw;
};

/// Most are as in AttentionData and AttentionForm.
struct Arguments {
  TensorMap maps[4];  // of q, dy, k and v
  uint16_t *q, *k, *v, *y, *dy, *dq, *dk, *dv;
  float* log_sums = nullptr;
  float* peaks = nullptr;
  QueryNote* notes = nullptr;
  const float* mask = nullptr;
  const int32_t* segments = nullptr;
  const float* bias = nullptr;
  ScoreAxes bias_strides;
  float* bias_gradient = nullptr;
  BiasTiling bias_tiling;

  int samples = 0;
  /// So many heads start their longest blocks together.
  int cohort = 1;
  float scale = 0;

  float kept_scale = 1;
  float kept_share = 1;
  uint32_t threshold = 0;  // the least draw that is kept
  int interleaved = 1;     // the matrices of weights that take turns in a written dropout's stream
  uint64_t dropout_key = 0;
  // In the PieceInfo.
  const uint64_t* step_key = nullptr;
  const int64_t* piece_first = nullptr;
  const int64_t* rank_first = nullptr;
};

}  // namespace snug::mma
