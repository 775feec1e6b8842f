#include "snug/train/data/dataset.h"

#include <algorithm>

#include "snug/runtime/fail.h"

namespace snug {

const Field& Sample::field(std::string_view name) const {
  for (const Field& field : *fields_) {
    if (field.name == name) return field;
  }
  reject("the data has '{}', but the model has no input of that name", name);
}

template <typename T>
std::span<T> Sample::values(std::string_view name, DType dtype) const {
  const Field& found = field(name);
  if (found.dtype != dtype)
    reject("the data's '{}' is {}, but the model takes {}", name, to_string(dtype), to_string(found.dtype));
  return {static_cast<T*>(data_[&found - fields_->data()]), static_cast<size_t>(element_count(found.sample_shape))};
}

std::span<float> Sample::floats(std::string_view name) const { return values<float>(name, DType::f32); }
std::span<int64_t> Sample::integers(std::string_view name) const { return values<int64_t>(name, DType::i64); }
std::span<uint8_t> Sample::bytes(std::string_view name) const { return values<uint8_t>(name, DType::u8); }

Bytes Data::working_bytes(int threads) const {
  Bytes held = 0;
  Bytes reading = 0;
  for (const Dataset* part : {train.get(), held_out.get()}) {
    if (!part) continue;
    held += part->working_bytes(0);
    reading = std::max(reading, part->working_bytes(threads) - part->working_bytes(0));
  }
  return held + reading;
}

}  // namespace snug
