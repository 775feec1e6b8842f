#pragma once

#include <optional>
#include <vector>

#include "snug/ops/attention/attention.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {

/// A tensor that is added to the scores, or a condition that puts a very low number in their place.
struct ScoreTerm {
  Value tensor;
  Shape scores;      // as they were shaped there
  float factor = 1;  // of a tensor that is added, with every later scale
  std::optional<float> fill;
  bool fills_where_true = false;
};

/// The parts of an attention that was written with other ops.
struct AttentionPattern {
  Node dots;  // the product of the queries and the keys
  float scale = 1;
  std::vector<ScoreTerm> terms;  // in the order in which they apply
  WrittenAttention written;
};

/// A number at least this low hides a score.
inline constexpr float kHidingNumber = -1e4F;

/// Follows a product's first factor back through a softmax to another product. Nothing else may read what lies between.
std::optional<AttentionPattern> find_attention(const Node& product, const Readers& readers);

}  // namespace snug
