// The cases of attention.

#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

// Random holes, and in some samples no key at all.
Value random_mask(const Scope& s, int64_t keys) { return (s.input("holes", {keys}) > 0) * (s.input("on", {1}) > -0.5); }

// Of three inputs, or of one input's thirds in another order.
auto attend(const AttentionOptions& options, bool masked = false) {
  return [=](const Scope& s, Values x) {
    if (x.size() == 1) {
      const int64_t third = x[0].shape()[2] / 3;
      x = {slice(x[0], 2, third, 2 * third), slice(x[0], 2, 2 * third, 3 * third), slice(x[0], 2, 0, third)};
    }
    AttentionOptions own = options;
    if (masked) own.mask = random_mask(s, x[1].shape()[1]);
    return attention(s, x[0], x[1], x[2], own);
  };
}

// The values end in an identity matrix, so the result shows which weights were dropped.
Value visible_dropout(const Scope& s, const Values& x) {
  const Value identity = s.constant({4, 4}, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1});
  return attention(s, x[0], x[1], concat({x[2], detach(x[2]) * 0 + identity}, 2), {.dropout = 0.25F});
}

// Swin's way: windows, and a bias that they share. Two heads also share their keys.
Value windows(const Scope& s, const Values& x) {
  const Value bias = s.parameter("bias", {2, 5, 5}, Init::normal(1));
  return attention(s, x[0], x[1], x[2], {.heads = 2, .key_heads = 1, .window = 4, .scale = 0.3F, .bias = bias});
}

// The layer "v" makes the keys, on which a bias would have no gradient to compare.
Value projected(const Scope& s, const Values& x) {
  Values parts;
  for (const std::string name : {"q", "k", "v"})
    parts.push_back(linear(s / name, x[0], {.features = x[0].shape()[2], .bias = name != "v"}));
  return attention(s, parts[0], parts[2], parts[1]);
}

}  // namespace

std::vector<OpCase> attention_op_cases() {
  const AttentionOptions everything{.heads = 2, .causal = true, .dropout = 0.2F};
  return {
      {"attention", {{5, 16}, {5, 16}, {5, 16}}, attend({.heads = 2})},
      {"attention_masked_odd", {{3, 9}, {7, 9}, {7, 9}}, attend({.heads = 3}, true), 6},
      {"attention_causal", {{9, 8}, {6, 8}, {6, 8}}, attend({.causal = true})},
      {"attention_packed", {{7, 48}}, attend({.heads = 2, .causal = true}, true), 6},
      {"attention_many_tiles", {{67, 3 * 72}}, attend({.causal = true}, true), 2},
      {"attention_dropout", {{5, 8}, {4, 8}, {4, 4}}, visible_dropout},
      {"attention_windows", {{2, 5, 16}, {2, 5, 8}, {2, 5, 8}}, windows},
      {"attention_projected", {{5, 8}}, projected},
      {"attention_projected_odd", {{4, 5}}, projected},
      {"attention_projected_large", {{70, 72}}, projected, 3, false, true},
      {"attention_large", {{197, 3 * 128}}, attend({.heads = 2}), 3, false, true},
      {"attention_dropout_large", {{267, 3 * 128}}, attend(everything, true), 6, false, true},
      {"attention_cross_large", {{270, 48}, {131, 48}, {131, 48}}, attend(everything, true), 6, false, true},
      {"attention_wide_large", {{70, 256}, {203, 256}, {203, 256}}, attend({.heads = 2}, true), 6, false, true},
      {"attention_odd_large", {{75, 3 * 134}}, attend(everything, true), 6, false, true},
  };
}

}  // namespace snug::testing
