#include "snug/train/data/batch.h"

#include "snug/runtime/fail.h"

namespace snug {

TensorView::TensorView(std::span<const float> values, Shape shape)
    : TensorView(values.data(), values.size(), std::move(shape), DType::f32) {}

TensorView::TensorView(std::span<const int64_t> values, Shape shape)
    : TensorView(values.data(), values.size(), std::move(shape), DType::i64) {}

TensorView::TensorView(std::span<const uint8_t> values, Shape shape)
    : TensorView(values.data(), values.size(), std::move(shape), DType::u8) {}

TensorView::TensorView(const void* data, size_t count, Shape shape, DType dtype)
    : data_(data), shape_(std::move(shape)), dtype_(dtype) {
  if (element_count(shape_) != static_cast<int64_t>(count)) {
    reject("{} values do not make a tensor of shape {}", count, to_string(shape_));
  }
}

}  // namespace snug
