#include "model.h"

#include <cmath>

using namespace snug;

namespace fcos {
namespace {

Value conv(const Scope& s, Value x, int64_t channels, int64_t kernel = 3, int64_t stride = 1) {
  return conv2d(s, x, {.channels = channels, .kernel = kernel, .stride = stride, .padding = kernel / 2, .bias = true});
}

// Features at strides of 4 to 32.
std::array<Value, 4> backbone(const Scope& s, Value x, const Settings& settings) {
  if (!settings.toy_backbone) return models::resnet_stages(s, x, models::ResNet::resnet50);
  std::array<Value, 4> stages;
  for (int i = 0; i < 4; ++i)
    stages[i] = x = relu(batch_norm(s / "norm" / i, conv(s / "conv" / i, x, 32, 5, i == 0 ? 4 : 2)));
  return stages;
}

std::vector<Value> pyramid(const Scope& s, const std::array<Value, 4>& stages, int64_t channels) {
  std::vector<Value> levels(3);
  Value above;
  for (int i = 2; i >= 0; --i) {
    Value x = conv(s / "lateral" / i, stages[i + 1], channels, 1);
    if (above) x = x + resize(above, {.size = {x.shape()[2], x.shape()[3]}, .mode = Interpolation::nearest});
    levels[i] = conv(s / "output" / i, x, channels);
    above = x;
  }
  levels.push_back(conv(s / "p6", levels.back(), channels, 3, 2));
  levels.push_back(conv(s / "p7", relu(levels.back()), channels, 3, 2));
  return levels;
}

// One set of weights over every level. Gives [N,outputs,locations] in FP32.
Value head(const Scope& s, const std::vector<Value>& levels, const Settings& settings, int64_t outputs, float bias) {
  // A parameter's first declaration decides how it starts.
  (s / "out").parameter("weight", {outputs, settings.channels, 3, 3}, Init::normal(0.01F));
  (s / "out").parameter("bias", {outputs}, Init::constant(bias));
  std::vector<Value> parts;
  for (Value x : levels) {
    for (int i = 0; i < settings.tower_depth; ++i)
      x = relu(group_norm(s / "norm" / i, conv(s / "conv" / i, x, settings.channels), {settings.channels / 8}));
    parts.push_back(reshape(conv(s / "out", x, outputs), {x.shape()[0], outputs, -1}));
  }
  return cast(concat(parts, 2), DType::f32);
}

Value focal_loss(Value logits, Value target) {
  const Value p = sigmoid(logits);
  const Value entropy = binary_cross_entropy_with_logits(logits, target, Reduction::none);
  return where(target, 0.25, 0.75) * pow(where(target, 1 - p, p), 2) * entropy;
}

// A box is a location's distances to its left, top, right and bottom.
Value area(Value box) {
  const Value sides = slice(box, 1, 0, 2) + slice(box, 1, 2, 4);
  return slice(sides, 1, 0, 1) * slice(sides, 1, 1, 2);
}

}  // namespace

Model detector(const Settings& settings, Size2 size) {
  return Model([=](const Scope& s) {
    const Value image = normalize(s.input("inputs", {3, size.height, size.width}, DType::u8));
    const std::vector<Value> levels =
        pyramid(s / "pyramid", backbone(s / "backbone", image, settings), settings.channels);
    const Value logits = head(s / "classes", levels, settings, kClasses, -std::log(99.0F));
    const Value regressed = head(s / "boxes", levels, settings, 5, 1);
    const Value box = exp(slice(regressed, 1, 0, 4));
    const Value centre = slice(regressed, 1, 4, 5);

    const int64_t locations = logits.shape()[2];
    const Value target = one_hot(s.input("labels", {locations}, DType::i64), kClasses, 1, kBackground);
    const Value true_box = s.input("boxes", {4, locations});
    const Value true_centre = s.input("centres", {1, locations});
    const Value positive = true_centre > 0;
    const auto per_positive = [count = clamp(sum(positive), 1)](Value loss) { return sum(loss) / count; };

    const Value overlap = area(minimum(box, true_box));
    const Value hull = area(maximum(box, true_box));
    const Value both = area(box) + area(true_box) - overlap;
    const Value giou = overlap / both - (hull - both) / hull;
    const Value centre_loss = binary_cross_entropy_with_logits(centre, true_centre, Reduction::none);
    return ModelResult{
        .outputs = {{"scores", sigmoid(logits) * sigmoid(centre)}, {"hits", target * (overlap / both > 0.5)}},
        .losses = {{"classes", per_positive(focal_loss(logits, target))},
                   {"boxes", per_positive(positive * (1 - giou))},
                   {"centres", per_positive(positive * centre_loss)}}};
  });
}

}  // namespace fcos
