#pragma once

#include <algorithm>
#include <array>

#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"
#include "snug/runtime/random.h"

namespace snug {

/// The sizes and options of one attention.
struct AttentionForm {
  int64_t samples = 0;
  int64_t heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  bool masked = false;
  bool causal = false;
  float dropout = 0;
  uint64_t dropout_key = 0;
  /// Queries, keys and values are thirds of one tensor's last axis, and so are their gradients.
  bool packed = false;
  std::array<int, 3> thirds{};

  constexpr int64_t features() const { return heads * head_size; }
  constexpr int64_t query_rows() const { return samples * heads * queries; }
  int operands() const { return packed ? 1 : 3; }
  int inputs() const { return operands() + (masked ? 1 : 0) + (dropout > 0 ? 1 : 0); }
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

/// One head of one sample.
struct Head {
  int64_t sample = 0;
  int64_t index = 0;
};

/// A call's tensors by their meaning, for every kernel of either direction.
struct AttentionData {
  AttentionForm form;
  DType dtype = DType::f32;
  float scale = 0;       // of the scores
  float kept_scale = 0;  // of the weights that dropout keeps
  TokenRows q, k, v, y, dy, dq, dk, dv;
  float* log_sums = nullptr;  // above any score for a query that sees no key
  const float* mask = nullptr;
  const PieceInfo* piece = nullptr;

  constexpr Head head(int64_t number) const { return {number / form.heads, number % form.heads}; }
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
  constexpr bool sees(Head head, int64_t query, int64_t key) const {
    return shows(head, key) && (!form.causal || key <= query);
  }
  constexpr WeightDropout dropout(Head head) const {
    if (!piece) return {};
    const int64_t place = (piece->place() + head.sample) * form.heads + head.index;
    return {random_bits(piece->random_key ^ form.dropout_key, place),
            static_cast<uint32_t>(std::min(form.dropout * 0x1p32F, 0x1.fffffep31F))};
  }
};

/// (q, k, v or all three packed, the FP32 mask if any, piece if it drops) -> (y, each query's log-sum-exp)
class Attention final : public Op {
 public:
  explicit Attention(const AttentionForm& form) : form(form) {}

  std::string_view name() const override { return "attention"; }
  std::vector<TensorType> infer(Types inputs) const override;
  void gradient(Backprop& step) const override;
  double flops() const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

  const AttentionForm form;
};

/// (Attention's inputs, its outputs, dy) -> the operands' gradients. It computes the weights again.
class AttentionGradient final : public Op {
 public:
  explicit AttentionGradient(const AttentionForm& form) : form(form) {}

  std::string_view name() const override { return "attention_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  double flops() const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
  SNUG_KERNELS;

  const AttentionForm form;
};

/// For a call of either op.
AttentionData attention_data(const AttentionForm& form, const Call& call);

/// What a GPU's gradient kernels keep in the workspace for each query of each head.
inline constexpr Bytes kAttentionRowBytes = 16;

/// cuDNN's deterministic gradient passes the scores' gradients through its workspace, so it is called for this much of
/// a piece at a time.
struct AttentionPortion {
  int64_t samples = 0;
  int64_t heads = 0;
};
AttentionPortion cudnn_portion(const AttentionForm& form, bool backward);
Bytes cudnn_attention_bytes(const AttentionForm& form, bool backward);
/// Whether cuDNN's fused attention takes this type and size of head.
bool suits_cudnn(const AttentionForm& form, DType dtype);
/// Whether it is also right and deterministic on this card in this version, which is as in DeviceProfile.
bool trusts_cudnn(const AttentionForm& form, DType dtype, bool backward, int architecture, int version);

inline constexpr int64_t kHopperHeadSize = 64;
/// Whether our own kernels for Hopper take it.
bool suits_hopper(const AttentionForm& form, DType dtype, int architecture);

}  // namespace snug
