#pragma once

#include <algorithm>

#include "snug/train/data/dataset.h"

namespace snug {

// The inputs that go with token ids, by Hugging Face's names.
inline constexpr std::string_view kAttentionMask = "attention_mask";
inline constexpr std::string_view kTokenTypes = "token_type_ids";

/// Fills either of those as for one sentence with no padding. False for any other field.
inline bool fill_plain_text(const Sample& sample, const Field& field) {
  if (field.dtype != DType::i64 || (field.name != kAttentionMask && field.name != kTokenTypes)) return false;
  std::ranges::fill(sample.integers(field.name), field.name == kAttentionMask ? 1 : 0);
  return true;
}

}  // namespace snug
