#pragma once

#include <algorithm>
#include <array>
#include <climits>

#include "snug/ops/attention/score_axes.h"
#include "snug/ops/elementwise/dropout_mask.h"
#include "snug/runtime/ir/state.h"
#include "snug/runtime/random.h"

namespace snug {

/// The tokens from `first` up to `end`.
struct TokenRange {
  int64_t first = 0;
  int64_t end = 0;
};

/// What attention keeps of the ops that a user wrote it with.
struct WrittenAttention {
  /// With `drops`, the mask of the `dropout` op. It follows the places in the standard order of the weights' tensor.
  bool drops = false;
  bool heads_last = false;
  DropoutMask mask;
  /// A swallowing bias stands for a number that `where` put in a score's place, so that score has no gradient.
  bool fills = false;
};

/// The sizes and options of one attention.
struct AttentionForm {
  int64_t samples = 0;  // counting each of a sample's sequences
  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  bool masked = false;
  bool causal = false;
  float dropout = 0;
  uint64_t dropout_key = 0;
  /// Queries, keys and values share one tensor's last axis, from these places on, and so do their gradients.
  bool packed = false;
  std::array<int64_t, 3> starts{};
  int64_t sequences = 1;  // in each sample
  int64_t sharing = 1;    // the heads of the queries for each head of the keys
  int64_t window = 0;
  bool segmented = false;
  float scale = 1;
  bool biased = false;
  ScoreAxes bias;  // its extents
  WrittenAttention written;

  constexpr int64_t features() const { return heads * head_size; }
  constexpr int64_t key_heads() const { return heads / sharing; }
  constexpr int64_t key_features() const { return key_heads() * head_size; }
  constexpr int64_t query_rows() const { return samples * heads * queries; }
  int operands() const { return packed ? 1 : 3; }
  int bias_input() const { return operands() + (masked ? 1 : 0) + (segmented ? 1 : 0); }
  int inputs() const { return bias_input() + (biased ? 1 : 0) + (dropout > 0 ? 1 : 0); }

  constexpr uint32_t dropout_threshold() const {
    return static_cast<uint32_t>(std::min(dropout * 0x1p32F, 0x1.fffffep31F));
  }

  /// How far before and after its own place a query sees.
  constexpr int64_t behind() const { return window > 0 ? window - 1 : queries; }
  constexpr int64_t ahead() const { return causal ? 0 : window > 0 ? window - 1 : keys; }
  /// The keys in reach of `count` queries, and the reverse.
  constexpr TokenRange keys_near(int64_t query, int64_t count) const {
    return {std::max<int64_t>(0, query - behind()), std::min(keys, query + count + ahead())};
  }
  constexpr TokenRange queries_near(int64_t key, int64_t count) const {
    return {std::max<int64_t>(0, key - ahead()), std::min(queries, key + count + behind())};
  }
};

/// Which of one head's weights are dropped. Each query and each key draws a number from its place in the whole batch,
/// and a weight's draw is their product: uniform, independent of any other, and one instruction long.
struct WeightDropout {
  uint64_t key = 0;
  uint32_t threshold = 0;

  constexpr uint32_t of_query(int64_t query) const { return draw(2 * query); }
  constexpr uint32_t of_key(int64_t index) const { return draw(2 * index + 1); }
  constexpr bool keeps(uint32_t query_draw, uint32_t key_draw) const { return query_draw * key_draw >= threshold; }

 private:
  constexpr uint32_t draw(int64_t place) const { return static_cast<uint32_t>(random_bits(key, place)) | 1U; }
};

/// The tokens of one operand, each `stride` elements after the last.
struct TokenRows {
  std::byte* data = nullptr;
  int64_t tokens = 0;
  int64_t stride = 0;
};

/// A call's tensors by their meaning, for every kernel of either direction.
struct AttentionData {
  AttentionForm form;
  DType dtype = DType::f32;
  float scale = 0;       // of the scores
  float kept_scale = 0;  // of the weights that dropout keeps
  TokenRows q, k, v, y, dy, dq, dk, dv;
  float* log_sums = nullptr;  // above any score for a query that sees no key
  /// With a bias, each query's largest score, which `log_sums` then leaves out: beside -1e9 the sum would be lost.
  float* peaks = nullptr;
  const float* mask = nullptr;
  const int32_t* segments = nullptr;  // or floats, of which only the bits matter
  const float* bias = nullptr;
  ScoreAxes bias_strides;
  const PieceInfo* piece = nullptr;

  constexpr Head head(int64_t number) const { return {number / form.heads, number % form.heads}; }
  /// The head of the keys and values that a head of the queries reads.
  constexpr Head key_head(Head head) const { return {head.sample, head.index / form.sharing}; }
  /// The index of the head's first element in one token.
  constexpr int64_t start(const TokenRows& rows, Head head, int64_t token = 0) const {
    return (head.sample * rows.tokens + token) * rows.stride + head.index * form.head_size;
  }
  /// The same among numbers of which each query of each head has one.
  constexpr int64_t row(Head head, int64_t query = 0) const {
    return (head.sample * form.heads + head.index) * form.queries + query;
  }
  constexpr bool shows(Head head, int64_t key) const {
    return key < form.keys && (!mask || mask[head.sample * form.keys + key] != 0);
  }
  constexpr int32_t segment(Head head, int64_t token) const {
    const int32_t bits = segments[head.sample * form.keys + token];
    return bits == INT_MIN ? 0 : bits;  // a float's -0
  }
  constexpr bool sees(Head head, int64_t query, int64_t key) const {
    return query < form.queries && shows(head, key) && key <= query + form.ahead() && key >= query - form.behind() &&
           (!segments || segment(head, query) == segment(head, key));
  }
  constexpr const float* bias_row(Head head, int64_t query) const {
    return bias + head.sample / form.sequences * bias_strides.sample +
           head.sample % form.sequences * bias_strides.sequence + head.index * bias_strides.head +
           query * bias_strides.query;
  }
  constexpr bool has_gradient(Head head, int64_t query) const {
    return !form.written.fills || peaks[row(head, query)] > kSwallowingBias;
  }
  /// What a written dropout multiplies a weight by.
  constexpr float element_factor(Head head, int64_t query, int64_t key) const {
    const int64_t together = form.written.heads_last ? form.sequences * form.heads : 1;
    const int64_t matrix = head.sample * form.heads + head.index;
    const int64_t place = ((matrix / together * form.queries + query) * form.keys + key) * together + matrix % together;
    return form.written.mask.factor(*piece, place);
  }
  constexpr WeightDropout dropout(Head head) const {
    if (!piece) return {};
    const int64_t place = (piece->place() * form.sequences + head.sample) * form.heads + head.index;
    return {random_bits(piece->random_key ^ form.dropout_key, place), form.dropout_threshold()};
  }
};

}  // namespace snug
