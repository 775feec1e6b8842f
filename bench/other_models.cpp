// The command with four models that snug does not ship, written as a user would. other_models.py and torchvision have
// their twins.
#include <snug/snug.h>

#include <string>
#include <vector>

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

constexpr int64_t kWindow = 7;
constexpr int64_t kInWindow = kWindow * kWindow;

// [heads, 49, 49]: a trained number for each head and each offset from one token of a window to another.
Value offset_bias(const Scope& s, int64_t heads) {
  constexpr int64_t kOffsets = 2 * kWindow - 1;
  std::vector<float> places;
  for (int64_t i = 0; i < heads * kInWindow * kInWindow; ++i) {
    const int64_t query = i / kInWindow % kInWindow;
    const int64_t key = i % kInWindow;
    const int64_t down = query / kWindow - key / kWindow + kWindow - 1;
    const int64_t across = query % kWindow - key % kWindow + kWindow - 1;
    const int64_t head = i / (kInWindow * kInWindow);
    places.push_back(static_cast<float>((down * kOffsets + across) * heads + head));
  }
  const Value table = s.parameter("relative_position_bias_table", {kOffsets * kOffsets, heads}, Init::normal(0.02F));
  return gather(reshape(table, {kOffsets * kOffsets * heads}), 0, s.constant({heads, kInWindow, kInWindow}, places));
}

// [windows, 1, 49, 49]: it keeps apart the tokens that rolling has brought together from opposite edges.
Value seam_bias(const Scope& s, int64_t count, int64_t shift) {
  const auto wrapped = [&](int64_t window, int64_t place) { return window == count - 1 && place >= kWindow - shift; };
  const auto zone = [&](int64_t window, int64_t token) {
    return std::pair{wrapped(window / count, token / kWindow), wrapped(window % count, token % kWindow)};
  };
  std::vector<float> bias;
  for (int64_t window = 0; window < count * count; ++window) {
    for (int64_t i = 0; i < kInWindow * kInWindow; ++i)
      bias.push_back(zone(window, i / kInWindow) == zone(window, i % kInWindow) ? 0 : -100);
  }
  return s.constant({count * count, 1, kInWindow, kInWindow}, bias);
}

// x is [N, side, side, features].
Value window_attention(const Scope& s, Value x, bool shifted) {
  const Shape shape = x.shape();
  const int64_t count = shape[1] / kWindow;
  const int64_t width = shape[3];
  const int64_t heads = width / 32;
  const int64_t shift = shifted && count > 1 ? kWindow / 2 : 0;
  const auto rolled = [](Value v, int64_t by) { return by == 0 ? v : roll(roll(v, by, 1), by, 2); };
  x = transpose(reshape(rolled(x, -shift), {-1, count, kWindow, count, kWindow * width}), 2, 3);
  const Value qkv = linear(s / "qkv", reshape(x, {-1, count * count, kInWindow, width}), {.features = 3 * width});
  const auto third = [&](int64_t i) { return slice(qkv, 3, i * width, (i + 1) * width); };
  const Value bias = shift > 0 ? offset_bias(s, heads) + seam_bias(s, count, shift) : offset_bias(s, heads);
  x = linear(s / "proj", attention(s, third(0), third(1), third(2), {.heads = heads, .bias = bias}),
             {.features = width});
  return rolled(reshape(transpose(reshape(x, {-1, count, count, kWindow, kWindow * width}), 2, 3), shape), shift);
}

// torchvision's Swin-T, with its stochastic depth, for sides that are multiples of 224.
Value swin_t(const Scope& s, Value x, int64_t classes) {
  const auto sometimes = [](const Scope& branch, Value y, double rate) {
    if (!branch.training() || rate == 0) return y;
    return y * cast((rand(branch / "keep", {1, 1, 1}) >= rate) * (1 / (1 - rate)), y.dtype());
  };
  x = conv2d(s / "stem", x, {.channels = 96, .kernel = 4, .stride = 4, .bias = true});
  x = layer_norm(s / "stem_norm", permute(x, {0, 2, 3, 1}));
  for (int i = 0; i < 12; ++i) {
    const Scope b = s / i;
    if (i == 2 || i == 4 || i == 10) {
      const int64_t side = x.shape()[1] / 2;
      const int64_t width = 2 * x.shape()[3];
      x = reshape(transpose(reshape(x, {-1, side, 2, side, width}), 2, 3), {-1, side, side, 2 * width});
      x = linear(b / "reduction", layer_norm(b / "merged_norm", x), {.features = width, .bias = false});
    }
    const int64_t width = x.shape()[3];
    const double rate = 0.2 * i / 11;
    x = x + sometimes(b / "attn", window_attention(b / "attn", layer_norm(b / "norm1", x), i % 2 == 1), rate);
    const Value hidden = gelu(linear(b / "fc1", layer_norm(b / "norm2", x), {.features = 4 * width}));
    x = x + sometimes(b / "mlp", linear(b / "fc2", hidden, {.features = width}), rate);
  }
  return linear(s / "head", mean(layer_norm(s / "norm", x), {1, 2}), {.features = classes});
}

Shape signal_of(int64_t size) { return {1, size}; }
Shape picture_of(int64_t size) { return {3, size, size}; }
Shape clip_of(int64_t size) { return {3, 16, size, size}; }

NamedModel named(const std::string& name, Value (*network)(const Scope&, Value, int64_t),
                 Shape (*sample)(int64_t size)) {
  return {name, [=](const ModelSettings& m) {
            return classifier(sample(m.size.width), [=](const Scope& s, Value x) { return network(s, x, m.classes); });
          }};
}

}  // namespace

int main(int argc, char** argv) {
  return run_command(argc, argv,
                     {.models = {named("wavenet", wavenet, signal_of), named("r3d_18", r3d_18, clip_of),
                                 named("mixer", mixer, picture_of), named("swin_t", swin_t, picture_of)}});
}
