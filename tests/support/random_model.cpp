#include "tests/support/random_model.h"

#include "snug/runtime/random.h"

namespace snug::testing {
namespace {

class RandomNetwork {
 public:
  RandomNetwork(uint64_t seed, const RandomModelOptions& options, Scope root)
      : seed_(seed), options_(options), root_(std::move(root)) {}

  Value build(Value x) {
    channels_ = std::array{5, 8, 16}[draw(3)];
    x = conv2d(root_ / "stem", x, {.channels = channels_, .kernel = 3, .padding = 1});
    const bool tokens = draw(2) == 0;
    x = grow(root_ / "layers", x, (tokens ? 2 : 8) + draw(16), &RandomNetwork::image_layer);
    x = tokens || draw(2) ? avg_pool2d(x, {}) : global_avg_pool2d(x);
    if (tokens) {
      x = transpose(reshape(x, {x.shape()[0], channels_, -1}), 1, 2);
      x = slice(grow(root_ / "layers" / "tokens", x, 3 + draw(10), &RandomNetwork::token_layer), 1, 0, 4);
    }
    return linear(root_ / "fc", flatten(x), {.features = 4});
  }

 private:
  using Layer = Value (RandomNetwork::*)(const Scope&, Value, Value);

  // Each layer reads the last value or sometimes an earlier one, and perhaps any other.
  Value grow(const Scope& s, Value x, int layers, Layer layer) {
    std::vector values{x};
    for (int count = 1; count <= layers; ++count) {
      const Value input = values[count - 1 - (draw(4) == 0 ? draw(count) : 0)];
      const Value other = values[draw(count)];
      values.push_back((this->*layer)(s / count, input, other));
    }
    return values.back() + values[draw(layers + 1)];
  }

  int draw(int choices) { return static_cast<int>(random_bits(seed_, draws_++) % choices); }
  Value norm(const Scope& s, Value x) const { return options_.batch_norms ? batch_norm(s / "bn", x) : x; }
  Value activate(Value x) { return !options_.kinks ? silu(x) : draw(4) == 0 ? relu6(x) : relu(x); }
  Value dense(const Scope& s, Value x, int64_t factor = 1) {
    return linear(s, x, {.features = factor * channels_, .bias = draw(4) > 0});
  }
  Value conv(const Scope& s, Value x, int64_t channels, int kernel) {
    return conv2d(s / "conv", x, {.channels = channels, .kernel = kernel, .padding = kernel / 2, .bias = draw(4) == 0});
  }

  Value image_layer(const Scope& s, Value x, Value other) {
    switch (draw(16)) {
      case 0: return activate(norm(s, conv(s, x, channels_, 3)));
      case 1: return activate(norm(s, conv(s, x, channels_, 1)) + other);
      case 2: return conv2d(root_ / "shared", activate(x), {.channels = channels_, .kernel = 3, .padding = 1});
      case 3: return dropout(s, x, 0.25F);
      case 4: return x + activate(x);
      case 5: return x * s.parameter("gate", {channels_, 1, 1}, Init::uniform(1)) + other;
      case 6:
        return (options_.kinks ? max_pool2d : avg_pool2d)(x, {.kernel = 3, .stride = 1, .padding = 1}) *
               s.parameter("scale", {}, Init::constant(0.5F));
      case 7: return norm(s, x + other);
      case 8:
        return activate(norm(s, depthwise_separable_conv2d(s, x, {.channels = channels_, .kernel = 3, .padding = 1})));
      case 9: return group_norm(s / "groups", conv(s, concat({x, other}), channels_, 1), {.groups = 1});
      case 10: {
        const Value tokens = dense(s / "fc", gelu_tanh(layer_norm(s / "norm", permute(x, {0, 2, 3, 1}))));
        return other + permute(tokens, {0, 3, 1, 2}) * s.parameter("scale", {channels_, 1, 1}, Init::uniform(1));
      }
      case 11: {
        const Value y = silu(norm(s, x));
        return y * sigmoid(conv(s, global_avg_pool2d(y), channels_, 1));
      }
      case 12: {
        const Value first = conv(s / "first", activate(norm(s / "first", concat({x, other}))), channels_, 1);
        return conv(s, activate(norm(s, concat({x, other, first}))), channels_, 1);
      }
      case 13: return reshape(sin(flatten(roll(x, 3, 1 + draw(3)))), x.shape()) * 0.5 + other;
      case 14: {
        const Value signal = reshape(x, {-1, channels_, x.shape()[2] * x.shape()[3]});
        const Value wide = activate(norm(s, conv1d(s / "wide", signal, {.channels = 2 * channels_})));
        return reshape(conv1d(s / "narrow", wide, {.channels = channels_, .kernel = 3, .padding = 1}), x.shape());
      }
      default: return conv(s / "narrow", activate(norm(s, conv(s, x, 4 * channels_, 1))), channels_, 1);
    }
  }

  Value token_layer(const Scope& s, Value x, Value other) {
    switch (draw(8)) {
      case 0: return other + dense(s / "down", gelu(dense(s / "up", layer_norm(s / "norm", x), 4)));
      case 1: return layer_norm(s / "norm", other + dropout(s, dense(s / "fc", x), 0.25F));
      case 2: return layer_norm(root_ / "shared" / "norm", x) + layer_norm(s / "norm", other);
      case 3: return linear(root_ / "shared" / "fc", gelu(x), {.features = channels_}) + x;
      case 4:
        return matmul(cast(softmax(matmul(layer_norm(s / "norm", x), transpose(tanh(other), 1, 2)), 2), x.dtype()), x);
      case 5: return dropout(s, x, 0.25F) + other;
      case 6: {
        const Value normed = layer_norm(s / "norm", x);
        const LinearOptions same{.features = channels_, .bias = draw(2) == 0};
        return other + attention(s, linear(s / "q", normed, same), linear(s / "k", normed, same),
                                 linear(s / "v", normed, same), {.causal = draw(2) == 0, .dropout = 0.1F});
      }
      default: return dense(s / "a", x) + dense(s / "b", other);
    }
  }

  uint64_t seed_;
  RandomModelOptions options_;
  Scope root_;
  uint64_t draws_ = 0;
  int64_t channels_ = 0;
};

}  // namespace

Model random_model(uint64_t seed, const RandomModelOptions& options) {
  return classifier({3, 12, 10}, [=](const Scope& s, Value x) { return RandomNetwork(seed, options, s).build(x); });
}

}  // namespace snug::testing
