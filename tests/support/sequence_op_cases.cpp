#include "snug/ops/elementwise/elementwise.h"
#include "tests/support/op_cases.h"

namespace snug::testing {
namespace {

// Scopes named "bn" get weights that are not ones and zeros.
Value layer_normed(const Scope& s, const Values& x) { return layer_norm(s / "bn", x[0]); }

Value rms(const Scope& s, const Values& x) { return rms_norm(s / "bn", x[0]); }

// The angle of token t and pair i is 0.3 t / (i + 1).
auto turned(int64_t pairs) {
  return [=](const Scope& s, const Values& x) {
    const int64_t tokens = x[0].shape()[1];
    std::vector<float> angles;
    for (int64_t t = 0; t < tokens; ++t) {
      for (int64_t i = 0; i < pairs; ++i) angles.push_back(0.3F * static_cast<float>(t) / static_cast<float>(i + 1));
    }
    const Value angle = s.constant({tokens, pairs}, angles);
    return rotary(x[0], cos(angle), sin(angle));
  };
}

Value widen_and_narrow(const Scope& s, Value x) {
  const int64_t features = x.shape().back();
  return linear(s / "down", gelu(linear(s / "up", x, {.features = 2 * features})), {.features = features});
}

// A transformer's two ways to wrap a branch, which between them reach every fusion.
Value norm_before(const Scope& s, const Values& x) {
  const Value y = x[0] + linear(s / "fc", x[0], {.features = x[0].shape().back()});
  return y + widen_and_narrow(s, layer_norm(s / "bn", y));
}

auto norm_after(float rate) {
  return [=](const Scope& s, const Values& x) {
    return layer_norm(s / "bn", x[0] + dropout(s / "drop", widen_and_narrow(s, x[0]), rate));
  };
}

Value norm_between_dropouts(const Scope& s, const Values& x) {
  const Value y = x[0] + dropout(s / "drop", linear(s / "fc", x[0], {.features = x[0].shape().back()}), 0.2F);
  return y + dropout(s / "drop", layer_norm(s / "bn", y), 0.2F);
}

auto rows(const Shape& ids, const EmbeddingOptions& options) {
  return [=](const Scope& s, const Values& x) {
    return embedding(s / "table", s.input("labels", ids, DType::i64), options) * x[0];
  };
}

auto swapped(int first, int second) {
  return [=](const Scope&, const Values& x) { return transpose(x[0], first, second); };
}

Value products(const Scope& /*s*/, const Values& x) { return matmul(x[0], x[1]); }

Value shared_product(const Scope& s, const Values& x) {
  return matmul(x[0], s.parameter("p", {x[0].shape().back(), 3}, Init::normal(1)));
}

Value tied(const Scope& s, const Values& x) {
  const int64_t features = x[0].shape().back();
  const Value weight = s.parameter("p", {features, features}, Init::normal(0.3F));
  return linear(linear(x[0], weight, s.parameter("b", {features}, Init::normal(1))), weight);
}

// Adapters as LoRA adds them. Those of "a" and "b" become one product, and "c" has another scale.
auto adapted(int64_t rank) {
  return [=](const Scope& s, const Values& x) {
    const auto layer = [&](const char* name, int64_t own_rank, float scale) {
      const LinearOptions wide{.features = x[0].shape().back(), .bias = false};
      const Value thin = emit_formula({"scale", operand_at(0) * scale, {}, {.linearity = Linearity::one_input}},
                                      {linear(s / name / "down", x[0], {.features = own_rank, .bias = false})});
      const Value change = linear(s / name / "up", thin, wide);
      return linear(s / name, x[0], wide) + change;
    };
    const Value a = layer("a", rank, 1.5F);
    const Value b = layer("b", 2 * rank, 1.5F);
    return a * b + layer("c", rank, -3);
  };
}

// Two heads share their keys. The three layers become one product, of which a part is turned.
auto turned_attention(int64_t pairs) {
  return [=](const Scope& s, const Values& x) {
    std::vector<float> angles(x[0].shape()[1] * pairs);
    for (size_t i = 0; i < angles.size(); ++i) angles[i] = 0.3F * static_cast<float>(i);
    const Value angle = s.constant({x[0].shape()[1], pairs}, angles);
    const Value cosines = cos(angle);
    const Value sines = sin(angle);
    const auto heads = [&](const char* name, int64_t count) {
      return linear(s / name, x[0], {.features = count * 2 * pairs, .bias = false});
    };
    const Value queries = rotary(heads("q", 4), cosines, sines);
    const Value keys = rotary(heads("k", 2), cosines, sines);
    return attention(s, queries, keys, heads("v", 2), {.heads = 4, .causal = true, .key_heads = 2});
  };
}

}  // namespace

std::vector<OpCase> sequence_op_cases() {
  return {
      {"gelu", {{37}}, [](const Scope&, const Values& x) { return gelu(x[0] + x[0]); }},
      {"layer_norm", {{5, 16}}, layer_normed},
      {"layer_norm_odd", {{13}}, layer_normed},
      {"layer_norm_narrow", {{301, 96}}, layer_normed, 5, false, true},
      {"layer_norm_warp", {{37, 520}}, layer_normed, 3, false, true},
      {"layer_norm_large", {{301, 776}}, layer_normed, 5, false, true},
      {"layer_norm_wide", {{7, 4104}}, layer_normed, 3, false, true},
      {"layer_norm_wide_odd", {{2, 8203}}, layer_normed, 3, false, true},
      {"rms_norm", {{5, 16}}, rms},
      {"rms_norm_odd", {{2, 3, 13}}, rms},
      {"rms_norm_large", {{301, 776}}, rms, 3, false, true},
      {"rotary", {{5, 24}}, turned(4)},
      {"rotary_odd", {{3, 6}}, turned(3)},
      {"rotary_large", {{301, 384}}, turned(32), 3, false, true},
      {"rotary_attention", {{5, 8}}, turned_attention(2)},
      {"rotary_attention_large", {{256, 136}}, turned_attention(32), 3, false, true},
      {"norm_before", {{4, 8}}, norm_before},
      {"norm_before_odd", {{3, 7}}, norm_before},
      {"norm_before_large", {{150, 264}}, norm_before, 3, false, true},
      {"norm_after", {{4, 8}}, norm_after(0)},
      {"norm_after_dropout_large", {{150, 264}}, norm_after(0.2F), 3, false, true},
      {"norm_between_dropouts_large", {{90, 259}}, norm_between_dropouts, 3, false, true},
      {"embedding", {{6, 8}}, rows({6}, {.count = 7, .features = 8})},
      {"embedding_odd", {{5}}, rows({}, {.count = 3, .features = 5}), 9},
      {"embedding_large", {{900, 264}}, rows({900}, {.count = 3001, .features = 264, .padding = 0}), 3, false, true},
      {"embedding_few_large", {{700, 40}}, rows({700}, {.count = 2, .features = 40}), 3, false, true},
      {"transpose", {{4, 7}}, swapped(1, 2)},
      {"transpose_heads", {{5, 3, 4}}, swapped(2, 1)},
      {"transpose_last", {{3, 5, 4}}, swapped(-1, -2)},
      {"transpose_apart", {{2, 3, 4, 5}}, swapped(1, 3)},
      {"transpose_thin", {{3, 1, 4}}, swapped(2, 3)},
      {"transpose_undone",
       {{3, 4, 5}},
       [](const Scope&, const Values& x) {
         return transpose(reshape(x[0], {x[0].shape()[0], 3, 20}), 1, 2);
       }},
      {"matmul", {{8, 16}, {16, 8}}, products},
      {"matmul_heads_odd", {{2, 5, 3}, {2, 3, 7}}, products},
      {"matmul_shared", {{4, 5}}, shared_product},
      {"linear_tied", {{3, 8}}, tied},
      {"linear_adapted", {{3, 9}}, adapted(1)},
      {"linear_adapted_large", {{150, 264}}, adapted(16), 3, false, true},
  };
}

}  // namespace snug::testing
