#pragma once

#include "snug/ops/attention/attention_form.h"
#include "tests/support/op_cases.h"

namespace snug::testing {

/// One draw from all of attention's options, at odd lengths. tests/reference/test_attention.py repeats it in PyTorch.
struct CrossedAttention {
  explicit CrossedAttention(uint64_t seed);

  /// Its inputs are the queries, keys and values, or one that holds all three.
  OpCase op_case() const;
  /// The same for tests of a kernel alone. Some of these have a written dropout, or fills.
  AttentionForm form() const;

  uint64_t seed;
  int64_t sequences = 0;  // 0 for operands of rank 3
  int64_t heads = 1;
  int64_t key_heads = 1;
  int64_t head_size = 8;
  int64_t queries = 1;
  int64_t keys = 1;
  bool packed = false;
  bool masked = false;
  bool causal = false;
  bool segmented = false;
  int64_t window = 0;
  float scale = 0;  // 0 for the default
  float dropout = 0;
  /// Empty for none. With 2 samples it is the last input, and has holes; with 1 it is the parameter "bias".
  Shape bias;
};

}  // namespace snug::testing
