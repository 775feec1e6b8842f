#include "tests/support/crossed_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "snug/runtime/random.h"

namespace snug::testing {
namespace {

constexpr int64_t kCrossedBatch = 2;

Shape joined(Shape shape, const Shape& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

// Three random cuts in each sequence. A number may come back after others.
Value random_segments(const Scope& s, const Shape& lead, int64_t tokens) {
  std::vector<float> numbers(tokens);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  const auto after = [&](const char* cut) -> Value {
    return s.constant({tokens}, numbers) > abs(s.input(cut, joined(lead, {1}))) * (tokens / 2);
  };
  return after("cut0") + 2 * after("cut1") - after("cut2");
}

}  // namespace

CrossedAttention::CrossedAttention(uint64_t seed) : seed(seed) {
  uint64_t draws = 0;
  const auto pick = [&](const std::vector<int64_t>& choices) {
    return choices[random_bits(random_key(seed, "attention"), draws++) % choices.size()];
  };
  const auto one_in = [&](int64_t count) { return pick({0, 1, 2, 3, 4, 5}) % count == 0; };
  const Shape head_sizes{8, 64, 32, 128, 24, 256, 16, 80, 40, 200, 8, 96, 16, 160, 5, 264};
  head_size = head_sizes[seed % head_sizes.size()];
  const bool narrow = head_size <= 32;
  sequences = narrow && one_in(3) ? pick({1, 2, 3}) : 0;
  key_heads = narrow ? pick({1, 2}) : 1;
  heads = key_heads * (narrow ? pick({1, 1, 2, 3}) : pick({1, 2}));
  const Shape lengths = head_size > 96 || sequences > 1 ? Shape{3, 17, 49, 67} : Shape{1, 7, 49, 65, 131, 197};
  queries = pick(lengths);
  keys = one_in(3) ? pick(lengths) : queries;
  packed = keys == queries && one_in(3);
  masked = one_in(3);
  causal = one_in(2);
  segmented = keys == queries && one_in(3);
  window = one_in(3) ? pick({2, 19, 70}) : 0;
  scale = one_in(3) ? 0.11F : 0;
  dropout = one_in(3) ? 0.2F : 0;
  if (one_in(2)) return;
  const auto perhaps = [&](int64_t extent, int64_t rarely) { return one_in(rarely) ? 1 : extent; };
  bias = {perhaps(kCrossedBatch, 2)};
  if (sequences > 0) bias.push_back(perhaps(sequences, 2));
  for (const int64_t extent : {perhaps(heads, 3), perhaps(queries, 3), keys}) bias.push_back(extent);
}

AttentionForm CrossedAttention::form() const {
  AttentionForm form{.samples = kCrossedBatch * std::max<int64_t>(sequences, 1),
                     .heads = heads,
                     .queries = queries,
                     .keys = keys,
                     .head_size = head_size,
                     .masked = masked,
                     .causal = causal,
                     .dropout = dropout,
                     .dropout_key = seed,
                     .packed = packed,
                     .starts = {key_heads * head_size, 0, (key_heads + heads) * head_size},
                     .sequences = std::max<int64_t>(sequences, 1),
                     .sharing = heads / key_heads,
                     .window = window,
                     .segmented = segmented,
                     .scale = scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(head_size)),
                     .biased = !bias.empty()};
  if (form.biased) form.bias = {bias[0], sequences > 0 ? bias[1] : 1, bias.end()[-3], bias.end()[-2], bias.back()};
  const uint64_t bits = random_key(seed, "written");
  form.written = {.drops = dropout > 0 && (bits & 1) != 0,
                  .heads_last = (bits & 2) != 0,
                  .mask = {seed, dropout, form.sequences * heads * queries * keys},
                  .fills = form.biased && (bits & 4) != 0};
  return form;
}

OpCase CrossedAttention::op_case() const {
  const Shape lead = sequences > 0 ? Shape{sequences} : Shape();
  const int64_t features = heads * head_size;
  const int64_t key_features = key_heads * head_size;
  std::vector<Shape> inputs{joined(lead, {queries, features + (packed ? 2 * key_features : 0)})};
  if (!packed) inputs.insert(inputs.end(), 2, joined(lead, {keys, key_features}));
  if (!bias.empty() && bias[0] > 1) inputs.emplace_back(bias.begin() + 1, bias.end());

  const auto build = [=, c = *this](const Scope& s, const Values& x) {
    AttentionOptions options{
        .heads = c.heads, .causal = c.causal, .dropout = c.dropout, .key_heads = c.key_heads, .window = c.window};
    if (c.scale > 0) options.scale = c.scale;
    // Holes, padding at the end, and in some sequences no key at all.
    if (c.masked) {
      options.mask = (s.input("holes", joined(lead, {c.keys})) > -1) * (s.input("on", joined(lead, {1})) > -1) *
                     (random_segments(s, lead, c.keys) < 2);
    }
    if (c.segmented) options.segments = random_segments(s, lead, c.keys) * -3;
    if (!c.bias.empty() && c.bias[0] == 1) options.bias = s.parameter("bias", c.bias, Init::normal(1));
    if (!c.bias.empty() && c.bias[0] > 1) {
      const Value gaps = s.input("gaps", {c.bias.begin() + 1, c.bias.end()});
      // The lowest float swallows a score, but unlike an infinity it does not hide the key.
      options.bias = x.back() + where(gaps > 1, -INFINITY, where(gaps < -1, std::numeric_limits<float>::lowest(), 0));
    }
    if (!c.packed) return attention(s / "self", x[0], x[1], x[2], options);
    return attention(s / "self", slice(x[0], -1, key_features, key_features + features),
                     slice(x[0], -1, 0, key_features),
                     slice(x[0], -1, key_features + features, 2 * key_features + features), options);
  };
  return {"crossed_" + std::to_string(seed), inputs, build, kCrossedBatch};
}

}  // namespace snug::testing
