#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "snug/runtime/ir/tensor_type.h"

namespace snug {

class Op;

/// A tensor at its address on the device.
struct Tensor : TensorType {
  std::byte* data = nullptr;

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// One run of an op. A kernel touches this memory and no other.
struct Call {
  const Op* op = nullptr;
  std::string label;  // "layer1.0.conv1: conv2d"
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::span<std::byte> workspace;
  int rank = 0;
};

}  // namespace snug
