#pragma once

#include "snug/ops/attention/attention.h"
#include "snug/ops/cuda/cudnn.h"

// Attention through cuDNN's fused kernels, which draw a dropout of their own.
namespace snug::cuda {

/// Empty if cuDNN has no deterministic engine for this.
EngineRun compile_attention(Context& context, const AttentionForm& form, DType dtype, bool backward);
void cudnn_attention(Context& context, const AttentionForm& form, const Call& call, const EngineRun& run);

/// What cuDNN reads in place of the mask and the piece.
struct CudnnAttentionSetup {
  /// cuDNN must not meet a row of infinities, so a hidden key's score only falls by this much.
  static constexpr float kPenalty = 60000;

  std::byte* bias = nullptr;  // [samples, bias_stride]
  int64_t bias_stride = 0;
  struct Seed {
    alignas(16) uint64_t key = 0;
    alignas(16) uint64_t offset = 0;
  }* seeds = nullptr;  // for each head of each sample
};
void write_setup(Context& context, const AttentionData& data, const CudnnAttentionSetup& setup);
/// Gives the queries that saw only hidden keys the result of seeing none.
void clear_blind_queries(Context& context, const AttentionData& data);

}  // namespace snug::cuda
