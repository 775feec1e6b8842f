#pragma once

#include <optional>

#include "snug/runtime/ir/value.h"

// What transformers are written with, beside `linear` and `dropout`. A sequence is [samples, tokens, features].
namespace snug {

struct EmbeddingOptions {
  int64_t count = 0;  // of rows in the table
  int64_t features = 0;
  /// The row that starts as zeros and gets no gradient, as PyTorch's padding_idx.
  std::optional<int64_t> padding;
  Init init = Init::normal(1);
};
/// The rows of "weight" that an integer input of rank 1 or 2 names, along a new last axis.
Value embedding(const Scope& scope, Value ids, const EmbeddingOptions& options);

struct LayerNormOptions {
  float epsilon = 1e-5F;
};
/// Over the last axis, with "weight" and "bias".
Value layer_norm(const Scope& scope, Value x, const LayerNormOptions& options = {});

/// x / sqrt(mean(x^2) + epsilon) over the last axis, times "weight".
Value rms_norm(const Scope& scope, Value x, const LayerNormOptions& options = {});

/// Rotary positions for a sequence whose heads, of D features each, lie side by side. Features i and i + D/2 of each
/// head turn by an angle whose cosine and sine these [tokens, D/2] tensors hold. They get no gradient.
Value rotary(Value x, Value cosines, Value sines);

/// The exact form, with erf.
Value gelu(Value x);
/// The approximation with tanh.
Value gelu_tanh(Value x);

/// `linear` with parameters that the caller declared: x times the transpose of `weight`, plus `bias` if there is one.
Value linear(Value x, Value weight, Value bias = {});

/// Swaps two axes, of which neither may be the samples'.
Value transpose(Value x, int first, int second);

/// The matrix products of the last two axes. The axes before them must agree, or `b` must have none.
Value matmul(Value a, Value b);

struct AttentionOptions {
  int64_t heads = 1;
  /// [samples, keys]. No query sees a key whose entry is 0.
  Value mask;
  /// Query i sees the keys up to i.
  bool causal = false;
  /// The share of attention weights that training drops.
  float dropout = 0;
  /// The keys and values may have fewer heads, each for as many neighbouring heads of the queries. 0 means `heads`.
  int64_t key_heads = 0;
  /// Query i sees key j only if |i - j| < window. 0 means no limit.
  int64_t window = 0;
  /// [samples, tokens], for packed sequences. A query sees only the keys that have its own number.
  Value segments;
  /// Of q k'. By default 1 / sqrt(features / heads).
  std::optional<float> scale;
  /// Added to the scaled scores, and broadcast to [samples, heads, queries, keys]. It may be trained.
  Value bias;
};
/// softmax(scale q k' + bias) v for each head. The heads lie side by side along the features, here and in the result.
/// The scores are never stored. A sample may hold several sequences, such as an image's windows: the operands, the
/// mask, the segments and the scores then have one more axis after the samples'.
Value attention(const Scope& scope, Value queries, Value keys, Value values, const AttentionOptions& options = {});

}  // namespace snug
