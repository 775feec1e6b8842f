// The command with three models that snug does not ship, written as a user would. other_models.py has their twins.
#include <snug/snug.h>

#include <string>

namespace {

using namespace snug;

// Gated, dilated convolutions over a signal.
Value wavenet(const Scope& s, Value x, int64_t classes) {
  constexpr int64_t kWidth = 128;
  x = conv1d(s / "stem", x, {.channels = kWidth, .kernel = 8, .stride = 4, .padding = 2, .bias = true});
  Value skips;
  for (int i = 0; i < 16; ++i) {
    const int64_t dilation = int64_t{1} << i % 8;
    const Value both =
        conv1d(s / i / "gate", x,
               {.channels = 2 * kWidth, .kernel = 3, .padding = dilation, .dilation = dilation, .bias = true});
    const Value gated = tanh(slice(both, 1, 0, kWidth)) * sigmoid(slice(both, 1, kWidth, 2 * kWidth));
    const Value y = conv1d(s / i / "out", gated, {.channels = kWidth, .bias = true});
    x = (x + y) * 0.7071;
    skips = skips ? skips + y : y;
  }
  return linear(s / "fc", mean(relu(x + skips), {2}), {.features = classes});
}

// torchvision's ResNet-18 for clips.
Value r3d_18(const Scope& s, Value x, int64_t classes) {
  const auto unit = [](const Scope& u, Value v, const Conv3dOptions& options) {
    return batch_norm(u / 1, conv3d(u / 0, v, options));
  };
  x = relu(unit(s / "stem", x, {.channels = 64, .kernel = {3, 7, 7}, .stride = {1, 2, 2}, .padding = {1, 3, 3}}));
  for (int i = 0; i < 8; ++i) {
    const Scope b = s / ("layer" + std::to_string(i / 2 + 1)) / (i % 2);
    const int64_t channels = 64 << i / 2;
    const int64_t stride = i > 0 && i % 2 == 0 ? 2 : 1;
    Value y = relu(unit(b / "conv1", x, {.channels = channels, .kernel = 3, .stride = stride, .padding = 1}));
    y = unit(b / "conv2", y, {.channels = channels, .kernel = 3, .padding = 1});
    x = relu(y + (stride > 1 ? unit(b / "downsample", x, {.channels = channels, .stride = stride}) : x));
  }
  return linear(s / "fc", flatten(global_avg_pool3d(x)), {.features = classes});
}

// MLP-Mixer B/16, whose products run across the tokens and along them in turn.
Value mixer(const Scope& s, Value x, int64_t classes) {
  const auto mlp = [](const Scope& m, Value v, int64_t hidden) {
    return linear(m / "fc2", gelu(linear(m / "fc1", v, {.features = hidden})), {.features = v.shape().back()});
  };
  x = conv2d(s / "stem", x, {.channels = 768, .kernel = 16, .stride = 16, .bias = true});
  x = transpose(reshape(x, {x.shape()[0], 768, -1}), 1, 2);
  for (int i = 0; i < 12; ++i) {
    x = x + transpose(mlp(s / i / "tokens", transpose(layer_norm(s / i / "norm1", x), 1, 2), 384), 1, 2);
    x = x + mlp(s / i / "channels", layer_norm(s / i / "norm2", x), 3072);
  }
  return linear(s / "head", mean(layer_norm(s / "norm", x), {1}), {.features = classes});
}

NamedModel named(const std::string& name, Value (*network)(const Scope&, Value, int64_t),
                 Shape (*sample)(int64_t size)) {
  return {name, [=](const ModelSettings& m) {
            return classifier(sample(m.size.width), [=](const Scope& s, Value x) { return network(s, x, m.classes); });
          }};
}

}  // namespace

int main(int argc, char** argv) {
  return run_command(argc, argv,
                     {.models = {named("wavenet", wavenet,
                                       [](int64_t size) {
                                         return Shape{1, size};
                                       }),
                                 named("r3d_18", r3d_18,
                                       [](int64_t size) {
                                         return Shape{3, 16, size, size};
                                       }),
                                 named("mixer", mixer, [](int64_t size) {
                                   return Shape{3, size, size};
                                 })}});
}
