#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "snug/ops/ops.h"

namespace snug::models {

/// How fast each pair of a head's features turns along the tokens.
struct RotaryOptions {
  /// Ways to slow the pairs down, for more tokens than the model was first trained on. `linear` slows them all.
  enum class Scaling : uint8_t { linear, llama3, yarn };

  double theta = 10000;
  Scaling scaling = Scaling::linear;
  double factor = 1;
  /// The other two slow the pairs that turn fewer than `slow_turns` times in `first_tokens`, leave those that turn more
  /// than `fast_turns` times, and blend in between.
  int64_t first_tokens = 8192;
  double slow_turns = 1;
  double fast_turns = 4;
  /// Multiplies the queries and the keys.
  double amplitude = 1;
};

struct DecoderOptions {
  /// In each sample.
  int64_t tokens = 2048;
  int64_t vocabulary = 32000;
  int layers = 32;
  int64_t features = 4096;
  int64_t mlp_features = 11008;
  int64_t heads = 32;
  int64_t key_heads = 0;      // 0 means `heads`
  int64_t head_features = 0;  // 0 means `features / heads`
  RotaryOptions rotary;
  /// By layer, how many tokens a query sees, itself included. 0, or no entry, is all before it.
  std::vector<int64_t> windows;
  Value (*activation)(Value) = silu;
  float epsilon = 1e-6F;
  /// The head's weight is the embedding's.
  bool tied = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// An RMS norm of each head's queries and keys, as in Qwen3.
  bool head_norms = false;
  float attention_dropout = 0;
  /// The token whose embedding gets no gradient.
  std::optional<int64_t> padding;
  /// Of the weights as they start.
  float deviation = 0.02F;
  /// Takes the input "segments". A token sees only those with its own number there, so texts can share a sample.
  bool packed = false;
  /// Takes the input "attention_mask". No token sees one that has 0 there. Padding at a sample's end needs no mask.
  bool masked = false;
  /// Gives the output "logits", [samples,tokens,vocabulary], which is large.
  bool gives_logits = false;
  CrossEntropyOptions loss;
};

/// Hugging Face's LlamaModel in `scope`, on the int64 token ids "inputs": [samples,tokens,features] after the last
/// norm.
Value decoder_hidden_state(const Scope& scope, const DecoderOptions& options);

/// LlamaForCausalLM with its parameter names, and by its options Mistral, Qwen2 and Qwen3. The loss is cross entropy
/// against the int64 input "shift_labels", which has at each place the token that should follow, or -100.
Model decoder(const DecoderOptions& options);

/// From the folder's config.json. `tokens` is its longest context. Throws InputError for another kind of model, or for
/// a setting that changes the mathematics and that `decoder` lacks.
DecoderOptions read_decoder_config(const std::filesystem::path& folder);

}  // namespace snug::models
