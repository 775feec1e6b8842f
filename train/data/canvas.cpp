#include "snug/train/data/canvas.h"

#include <algorithm>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

// The compiler makes a vector version of this loop for a step of 1.
template <typename T, typename Convert>
void store(const float* levels, int64_t count, T* target, int64_t step, Convert convert) {
  for (int64_t i = 0; i < count; ++i) target[i * step] = convert(levels[i]);
}

}  // namespace

Canvas::Canvas(const Sample& sample, int picture_channels)
    : shape_(sample.field("inputs").sample_shape), normalization_(sample.normalization()) {
  if (shape_.size() != 3 || (picture_channels == 3 && shape_[0] != 1 && shape_[0] != 3)) {
    reject("the data holds images, but the model's 'inputs' are {}, not [3,height,width]", to_string(shape_));
  }
  size_ = {shape_[1], shape_[2]};
  if (sample.field("inputs").dtype == DType::u8) {
    bytes_ = sample.bytes("inputs").data();
  } else {
    floats_ = sample.floats("inputs").data();
  }
}

Canvas Canvas::corner(Size2 size) const {
  Canvas part = *this;
  part.size_ = size;
  return part;
}

void Canvas::write_line(int64_t index, bool column, std::span<float> planes) const {
  const int64_t height = shape_[1];
  const int64_t width = shape_[2];
  const int64_t count = column ? size_.height : size_.width;
  const int64_t step = column ? width : 1;
  const bool colour = std::ssize(planes) > count;
  if (colour && shape_[0] == 1) {
    for (int64_t i = 0; i < count; ++i)
      planes[i] = 0.299F * planes[i] + 0.587F * planes[count + i] + 0.114F * planes[2 * count + i];
  }
  for (int64_t channel = 0; channel < shape_[0]; ++channel) {
    const float* levels = &planes[colour ? channel * count : 0];
    const int64_t start = channel * height * width + (column ? index : index * width);
    if (bytes_) {
      store(levels, count, bytes_ + start, step, [](float level) { return (static_cast<int32_t>(2 * level) + 1) / 2; });
    } else {
      const float mean = 255 * normalization_.mean[channel % 3];
      const float scale = 1 / (255 * normalization_.deviation[channel % 3]);
      store(levels, count, floats_ + start, step, [=](float level) { return (level - mean) * scale; });
    }
  }
}

void Canvas::clear() const {
  const int64_t plane = shape_[1] * shape_[2];
  for (int64_t channel = 0; channel < shape_[0]; ++channel) {
    if (bytes_)
      std::fill_n(bytes_ + channel * plane, plane, static_cast<uint8_t>(255 * normalization_.mean[channel % 3]));
    if (floats_) std::fill_n(floats_ + channel * plane, plane, 0.0F);
  }
}

void expect_pictures_and_labels(const std::vector<Field>& fields) {
  for (const Field& field : fields) {
    if (field.name != "inputs" && field.name != "labels")
      reject("the model takes '{}', but the data has only 'inputs' and 'labels'", field.name);
  }
}

}  // namespace snug
