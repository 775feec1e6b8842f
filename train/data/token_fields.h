#pragma once

#include <algorithm>

#include "snug/train/data/dataset.h"

namespace snug {

// The inputs that go with token ids, by Hugging Face's names.
inline constexpr std::string_view kAttentionMask = "attention_mask";
inline constexpr std::string_view kTokenTypes = "token_type_ids";
// A decoder's.
inline constexpr const char* kShiftLabels = "shift_labels";
inline constexpr const char* kSegments = "segments";
inline constexpr int64_t kIgnoredToken = -100;

/// Those that count in a decoder's loss. 0 for any other model's batch.
inline int64_t counted_tokens(const Batch& batch) {
  const auto labels = batch.find(kShiftLabels);
  if (labels == batch.end() || labels->second.dtype() != DType::i64) return 0;
  const int64_t count = element_count(labels->second.shape());
  const auto* first = static_cast<const int64_t*>(labels->second.data());
  return count - std::count(first, first + count, kIgnoredToken);
}

/// Fills the mask or the types as for one sentence with no padding. False for any other field.
inline bool fill_plain_text(const Sample& sample, const Field& field) {
  if (field.dtype != DType::i64 || (field.name != kAttentionMask && field.name != kTokenTypes)) return false;
  std::ranges::fill(sample.integers(field.name), field.name == kAttentionMask ? 1 : 0);
  return true;
}

}  // namespace snug
