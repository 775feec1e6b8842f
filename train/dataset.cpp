#include "snug/train/dataset.h"

#include "snug/runtime/fail.h"

namespace snug {

const Field& Sample::field(std::string_view name) const {
  for (const Field& field : *fields_) {
    if (field.name == name) return field;
  }
  reject("the data has '{}', but the model has no input of that name", name);
}

std::span<float> Sample::floats(std::string_view name) const {
  const Field& found = field(name);
  return {static_cast<float*>(data(found, DType::f32)), static_cast<size_t>(element_count(found.sample_shape))};
}

std::span<int64_t> Sample::integers(std::string_view name) const {
  const Field& found = field(name);
  return {static_cast<int64_t*>(data(found, DType::i64)), static_cast<size_t>(element_count(found.sample_shape))};
}

void* Sample::data(const Field& field, DType dtype) const {
  if (field.dtype != dtype) {
    reject("the data's '{}' is {}, but the model takes {}", field.name, to_string(dtype), to_string(field.dtype));
  }
  return data_[&field - fields_->data()];
}

}  // namespace snug
