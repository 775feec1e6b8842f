#pragma once

#include <deque>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/ir/op.h"
#include "tests/support/fixtures.h"

namespace snug::testing {

inline std::vector<float> floats_of(const Tensor& tensor) {
  std::vector<float> values(tensor.elements());
  cpu::convert(tensor.data, tensor.dtype, values.data(), DType::f32, tensor.elements());
  return values;
}

/// The buffers that an emulated kernel may touch. They start as NaN.
class EmulatedMemory {
 public:
  explicit EmulatedMemory(uint64_t seed) : seed_(seed) {}

  std::span<std::byte> workspace(Bytes bytes) {
    return parts_.emplace_back(buffers_.emplace_back(bytes, std::byte{0xff}));
  }
  Tensor allocate(const TensorType& type) { return {type, workspace(type.bytes()).data()}; }
  Tensor random(const TensorType& type) {
    const Tensor tensor = allocate(type);
    cpu::convert(normal_values(type.elements(), seed_ + parts_.size()).data(), DType::f32, tensor.data, type.dtype,
                 type.elements());
    return tensor;
  }
  const std::vector<std::span<std::byte>>& parts() const { return parts_; }

 private:
  uint64_t seed_;
  std::deque<std::vector<std::byte>> buffers_;
  std::vector<std::span<std::byte>> parts_;
};

}  // namespace snug::testing
