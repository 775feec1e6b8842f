#include "snug/models/fcos.h"

#include <cmath>

#include "snug/models/resnet.h"
#include "snug/ops/dense.h"

namespace snug::models {
namespace {

constexpr int64_t kPyramidChannels = 256;

struct BiasedConv {
  int64_t channels = kPyramidChannels;
  int64_t kernel = 3;
  int64_t stride = 1;
  float bias = 0;

  // A parameter's first declaration decides how it starts.
  Value operator()(const Scope& s, Value x, const Init& weights) const {
    s.parameter("weight", {channels, x.shape()[1], kernel, kernel}, weights);
    s.parameter("bias", {channels}, Init::constant(bias));
    return conv2d(s, x,
                  {.channels = channels, .kernel = kernel, .stride = stride, .padding = kernel / 2, .bias = true});
  }
};

Value pyramid_conv(const Scope& s, Value x, const BiasedConv& conv) {
  const auto fan_in = static_cast<float>(x.shape()[1] * conv.kernel * conv.kernel);
  return conv(s, x, Init::uniform(std::sqrt(3 / fan_in)));
}

Value head_conv(const Scope& s, Value x, const BiasedConv& conv = {}) { return conv(s, x, Init::normal(0.01F)); }

// Features at strides of 8 to 128.
std::vector<Value> feature_pyramid(const Scope& s, const std::array<Value, 4>& stages) {
  std::vector<Value> levels(3);
  Value above;
  for (int i = 2; i >= 0; --i) {
    Value x = pyramid_conv(s / "inner_blocks" / i / 0, stages[i + 1], {.kernel = 1});
    if (above) x = x + resize(above, {.size = {x.shape()[2], x.shape()[3]}, .mode = Interpolation::nearest});
    levels[i] = pyramid_conv(s / "layer_blocks" / i / 0, x, {});
    above = x;
  }
  levels.push_back(pyramid_conv(s / "extra_blocks" / "p6", levels.back(), {.stride = 2}));
  levels.push_back(pyramid_conv(s / "extra_blocks" / "p7", relu(levels.back()), {.stride = 2}));
  return levels;
}

Value tower(const Scope& s, Value x) {
  for (int i = 0; i < 4; ++i) x = relu(group_norm(s / (3 * i + 1), head_conv(s / (3 * i), x)));
  return x;
}

// The levels' maps as [samples,channels,locations].
Value at_locations(std::vector<Value> maps) {
  for (Value& map : maps) map = reshape(map, {map.shape()[0], map.shape()[1], -1});
  return cast(concat(maps, 2), DType::f32);
}

// `sides` are a location's distances to a box's left, top, right and bottom.
Value box_area(Value sides) {
  const Value extents = slice(sides, 1, 0, 2) + slice(sides, 1, 2, 4);
  return slice(extents, 1, 0, 1) * slice(extents, 1, 1, 2);
}

Value giou_loss(Value sides, Value target) {
  const Value overlap = box_area(minimum(sides, target));
  const Value hull = box_area(maximum(sides, target));
  const Value both = box_area(sides) + box_area(target) - overlap;
  return 1 - overlap / both + (hull - both) / hull;
}

Value centredness(Value sides) {
  const Value before = slice(sides, 1, 0, 2);
  const Value after = slice(sides, 1, 2, 4);
  const Value balance = minimum(before, after) / maximum(before, after);
  return sqrt(slice(balance, 1, 0, 1) * slice(balance, 1, 1, 2));
}

Value sigmoid_focal_loss(Value logits, Value target) {
  const Value miss = sigmoid(where(target, -logits, logits));
  return where(target, 0.25, 0.75) * miss * miss * binary_cross_entropy_with_logits(logits, target, Reduction::none);
}

}  // namespace

Model fcos_resnet50_fpn(const FcosOptions& options) {
  return Model([options](const Scope& s) {
    const auto [height, width] = options.size;
    Value image = s.input("inputs", {3, height, width}, options.byte_images ? DType::u8 : DType::f32);
    if (options.byte_images) image = normalize(image);
    if (height % 32 != 0 || width % 32 != 0) image = pad(image, {.right = -width & 31, .bottom = -height & 31});
    const std::vector<Value> levels =
        feature_pyramid(s / "backbone" / "fpn", resnet_stages(s / "backbone" / "body", image, ResNet::resnet50));

    // The classes come last, as the layer with the last parameter is the one that may start anew.
    const Scope regression = s / "head" / "regression_head";
    const Scope classification = s / "head" / "classification_head";
    std::vector<Value> side_maps;
    std::vector<Value> centre_maps;
    std::vector<Value> class_maps;
    for (const Value level : levels) {
      const Value features = tower(regression / "conv", level);
      side_maps.push_back(relu(head_conv(regression / "bbox_reg", features, {.channels = 4})));
      centre_maps.push_back(head_conv(regression / "bbox_ctrness", features, {.channels = 1}));
      class_maps.push_back(head_conv(classification / "cls_logits", tower(classification / "conv", level),
                                     {.channels = options.classes, .bias = -std::log(99.0F)}));
    }
    const Value logits = at_locations(class_maps);
    const Value sides = at_locations(side_maps);
    const Value centre = at_locations(centre_maps);

    const int64_t locations = logits.shape()[2];
    const Value labels = s.input("labels", {locations}, DType::i64);
    const Value positive = reshape(labels >= 0, {-1, 1, locations});
    const Value target = where(positive, s.input("box_sides", {4, locations}), 1);
    const auto per_positive = [count = clamp(sum(positive), 1)](Value loss) { return sum(loss) / count; };
    const Value centre_loss = binary_cross_entropy_with_logits(centre, centredness(target), Reduction::none);
    return ModelResult{
        .outputs = {{"box_scores", sqrt(sigmoid(logits) * sigmoid(centre))}, {"box_sides", sides}},
        .losses = {{"classification", per_positive(sigmoid_focal_loss(logits, one_hot(labels, options.classes, 1)))},
                   {"bbox_regression", per_positive(positive * giou_loss(sides, target))},
                   {"bbox_ctrness", per_positive(positive * centre_loss)}}};
  });
}

}  // namespace snug::models
