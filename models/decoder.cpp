#include "snug/models/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "snug/ops/transformer.h"
#include "snug/runtime/error.h"

namespace snug::models {
namespace {

// With its defaults worked out.
DecoderOptions completed(DecoderOptions options) {
  constexpr int64_t kMostAngles = int64_t{1} << 28;
  if (options.heads < 1 || options.tokens < 1)
    throw InputError(fmt::format("a decoder cannot have {} heads and {} tokens", options.heads, options.tokens));
  if (options.key_heads == 0) options.key_heads = options.heads;
  if (options.head_features == 0) options.head_features = options.features / options.heads;
  if (options.head_features < 2 || options.head_features % 2 != 0)
    throw InputError(fmt::format("rotary positions turn pairs of features, but a head has {}", options.head_features));
  if (const int64_t most = kMostAngles / options.head_features; options.tokens > most)
    throw InputError(fmt::format("this decoder takes up to {} tokens, not {}", most, options.tokens));
  options.windows.resize(std::max(0, options.layers));
  options.loss.axis = -1;
  return options;
}

// From 0 for a pair that is slowed in full to 1 for one that keeps its speed.
double kept_share(const RotaryOptions& rotary, int64_t pair, int64_t pairs, double frequency) {
  const double turns_at_one = static_cast<double>(rotary.first_tokens) / (2 * std::numbers::pi);
  if (rotary.scaling == RotaryOptions::Scaling::linear) return 0;
  if (rotary.scaling == RotaryOptions::Scaling::llama3)
    return std::clamp((turns_at_one * frequency - rotary.slow_turns) / (rotary.fast_turns - rotary.slow_turns), 0., 1.);
  const auto pair_with = [&](double turns) {
    return static_cast<double>(pairs) * std::log(turns_at_one / turns) / std::log(rotary.theta);
  };
  const double first = std::max(std::floor(pair_with(rotary.fast_turns)), 0.);
  const double last = std::min(std::ceil(pair_with(rotary.slow_turns)), static_cast<double>(2 * pairs - 1));
  return 1 - std::clamp((static_cast<double>(pair) - first) / (last == first ? 1e-3 : last - first), 0., 1.);
}

// [tokens, pairs]. The angles are rounded to FP32, as they were in the model's own training.
struct Angles {
  std::vector<float> cosines;
  std::vector<float> sines;

  explicit Angles(const DecoderOptions& options) {
    const RotaryOptions& rotary = options.rotary;
    const int64_t pairs = options.head_features / 2;
    std::vector<float> frequencies;
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float own =
          1 / std::pow(static_cast<float>(rotary.theta), static_cast<float>(pair) / static_cast<float>(pairs));
      frequencies.push_back(
          static_cast<float>(std::lerp(own / rotary.factor, own, kept_share(rotary, pair, pairs, own))));
    }
    for (int64_t token = 0; token < options.tokens; ++token) {
      for (const float frequency : frequencies) {
        const float angle = static_cast<float>(token) * frequency;
        cosines.push_back(static_cast<float>(rotary.amplitude) * std::cos(angle));
        sines.push_back(static_cast<float>(rotary.amplitude) * std::sin(angle));
      }
    }
  }
};

class Decoder {
 public:
  Decoder(const Scope& scope, const DecoderOptions& options, const Angles& angles)
      : scope_(scope),
        options_(options),
        cosines_(scope.constant({options.tokens, options.head_features / 2}, angles.cosines)),
        sines_(scope.constant(cosines_.shape(), angles.sines)) {}

  Value hidden_state() const {
    Value x = embedding(scope_ / "embed_tokens", tokens("inputs"),
                        {options_.vocabulary, options_.features, options_.padding, Init::normal(options_.deviation)});
    for (int i = 0; i < options_.layers; ++i) {
      const Scope layer = scope_ / "layers" / i;
      x = x + attend(layer / "self_attn", norm(layer / "input_layernorm", x), options_.windows[i]);
      x = x + mlp(layer / "mlp", norm(layer / "post_attention_layernorm", x));
    }
    return norm(scope_ / "norm", x);
  }

  Value tokens(std::string_view name) const { return scope_.input(name, {options_.tokens}, DType::i64); }

  Value project(const Scope& s, Value x, int64_t features, bool bias) const {
    // A parameter's first declaration decides how it starts.
    s.parameter("weight", {features, x.shape().back()}, Init::normal(options_.deviation));
    if (bias) s.parameter("bias", {features}, Init::constant(0));
    return linear(s, x, {.features = features, .bias = bias});
  }

 private:
  Value norm(const Scope& s, Value x) const { return rms_norm(s, x, {.epsilon = options_.epsilon}); }

  Value placed(const Scope& head_norm, Value x) const {
    const Shape shape = x.shape();
    if (options_.head_norms) x = reshape(norm(head_norm, reshape(x, {shape[0], -1, options_.head_features})), shape);
    return rotary(x, cosines_, sines_);
  }

  Value attend(const Scope& s, Value x, int64_t window) const {
    const auto heads = [&](const char* name, int64_t count) {
      return project(s / name, x, count * options_.head_features, options_.qkv_bias);
    };
    const Value queries = placed(s / "q_norm", heads("q_proj", options_.heads));
    const Value keys = placed(s / "k_norm", heads("k_proj", options_.key_heads));
    const Value values = heads("v_proj", options_.key_heads);
    const Value mixed = attention(s, queries, keys, values,
                                  {.heads = options_.heads,
                                   .mask = options_.masked ? tokens("attention_mask") : Value(),
                                   .causal = true,
                                   .dropout = options_.attention_dropout,
                                   .key_heads = options_.key_heads,
                                   .window = window < options_.tokens ? window : 0,
                                   .segments = options_.packed ? tokens("segments") : Value()});
    return project(s / "o_proj", mixed, options_.features, options_.output_bias);
  }

  Value mlp(const Scope& s, Value x) const {
    const Value gate = project(s / "gate_proj", x, options_.mlp_features, options_.mlp_bias);
    const Value up = project(s / "up_proj", x, options_.mlp_features, options_.mlp_bias);
    return project(s / "down_proj", options_.activation(gate) * up, options_.features, options_.mlp_bias);
  }

  Scope scope_;
  const DecoderOptions& options_;
  Value cosines_;
  Value sines_;
};

}  // namespace

Value decoder_hidden_state(const Scope& scope, const DecoderOptions& options) {
  const DecoderOptions complete = completed(options);
  return Decoder(scope, complete, Angles(complete)).hidden_state();
}

Model decoder(const DecoderOptions& options) {
  const DecoderOptions complete = completed(options);
  return Model([options = complete, angles = std::make_shared<const Angles>(complete)](const Scope& root) {
    const Decoder body(root / "model", options, *angles);
    const Scope head = options.tied ? root / "model" / "embed_tokens" : root / "lm_head";
    const Value logits = body.project(head, body.hidden_state(), options.vocabulary, false);
    ModelResult result{.losses = {{"loss", cross_entropy(logits, body.tokens("shift_labels"), options.loss)}}};
    if (options.gives_logits) result.outputs.push_back({"logits", logits});
    return result;
  });
}

}  // namespace snug::models
