#include "snug/models/vit.h"

#include <cmath>

#include "snug/ops/dense.h"
#include "snug/ops/transformer.h"
#include "snug/runtime/error.h"

namespace snug::models {
namespace {

constexpr LayerNormOptions kVitNorm{.epsilon = 1e-6F};

Init xavier(int64_t outputs, int64_t inputs) {
  return Init::uniform(std::sqrt(6 / static_cast<float>(outputs + inputs)));
}

Value self_attention(const Scope& s, Value x, const VitOptions& options) {
  const int64_t width = options.features;
  const Value weight = s.parameter("in_proj_weight", {3 * width, width}, xavier(3 * width, width));
  const Value all = linear(x, weight, s.parameter("in_proj_bias", {3 * width}, Init::constant(0)));
  const Value queries = slice(all, 2, 0, width);
  const Value keys = slice(all, 2, width, 2 * width);
  const Value values = slice(all, 2, 2 * width, 3 * width);
  const Value y = attention(s, queries, keys, values, {.heads = options.heads, .dropout = options.attention_dropout});
  // A parameter's first declaration decides how it starts.
  (s / "out_proj").parameter("bias", {width}, Init::constant(0));
  return linear(s / "out_proj", y, {.features = width});
}

Value mlp_layer(const Scope& s, Value x, int64_t features) {
  const int64_t inputs = x.shape().back();
  s.parameter("weight", {features, inputs}, xavier(features, inputs));
  s.parameter("bias", {features}, Init::normal(1e-6F));
  return linear(s, x, {.features = features});
}

Value encoder_layer(const Scope& s, Value x, const VitOptions& options) {
  const Value attended = self_attention(s / "self_attention", layer_norm(s / "ln_1", x, kVitNorm), options);
  x = dropout(s / "dropout", attended, options.dropout) + x;
  const Scope mlp = s / "mlp";
  const Value wide = gelu(mlp_layer(mlp / 0, layer_norm(s / "ln_2", x, kVitNorm), options.mlp_features));
  const Value narrow = mlp_layer(mlp / 3, dropout(mlp / 2, wide, options.dropout), options.features);
  return dropout(mlp / 4, narrow, options.dropout) + x;
}

// The class token, and then a token for each patch.
Value tokens_of(const Scope& s, Value images, const VitOptions& options) {
  const int64_t width = options.features;
  const int64_t patch = options.patch;
  const Scope projection = s / "conv_proj";
  projection.parameter("weight", {width, 3, patch, patch},
                       Init::normal(1 / std::sqrt(static_cast<float>(3 * patch * patch))));
  projection.parameter("bias", {width}, Init::constant(0));
  const Value map = conv2d(projection, images, {.channels = width, .kernel = patch, .stride = patch, .bias = true});
  const Value patches = transpose(reshape(map, {map.shape()[0], width, -1}), 1, 2);
  const Value zero_for_each_sample = cast(detach(slice(patches, 1, 0, 1)) * 0, patches.dtype());
  return concat({zero_for_each_sample + s.parameter("class_token", {1, 1, width}, Init::constant(0)), patches}, 1);
}

}  // namespace

Model vit_b_16(const VitOptions& options) {
  const Size2 size = options.size;
  if (options.patch < 1 || size.height % options.patch != 0 || size.width % options.patch != 0) {
    throw InputError("vit_b_16: patches of " + std::to_string(options.patch) + " pixels do not divide an image of " +
                     std::to_string(size.height) + "x" + std::to_string(size.width));
  }
  const auto network = [=](const Scope& s, Value x) {
    x = tokens_of(s, options.byte_images ? normalize(x) : x, options);
    const Scope encoder = s / "encoder";
    x = x + encoder.parameter("pos_embedding", {1, x.shape()[1], options.features}, Init::normal(0.02F));
    x = dropout(encoder / "dropout", x, options.dropout);
    for (int layer = 0; layer < options.layers; ++layer) {
      x = encoder_layer(encoder / "layers" / ("encoder_layer_" + std::to_string(layer)), x, options);
    }
    x = layer_norm(encoder / "ln", flatten(slice(x, 1, 0, 1)), kVitNorm);
    const Scope head = s / "heads" / "head";
    head.parameter("weight", {options.classes, options.features}, Init::constant(0));
    head.parameter("bias", {options.classes}, Init::constant(0));
    return linear(head, x, {.features = options.classes});
  };
  return classifier({3, size.height, size.width}, network, options.byte_images ? DType::u8 : DType::f32, options.loss);
}

}  // namespace snug::models
