#pragma once

#include "snug/runtime/ir/tensor_type.h"

// Between PyTorch's order in the host's type, and the order and type in which the device stores a tensor. Both work on
// `count` entries of the leading axis, within which the two orders differ.
namespace snug {

/// Threads share the work on one sample in runs of so many elements, where a batch has no others for them.
inline constexpr int64_t kLargeSample = 1 << 20;

/// The elements under one entry of the leading axis.
int64_t entry_elements(const TensorType& type);

void to_storage(const void* host, const TensorType& type, int64_t count, std::byte* stored);
void from_storage(const std::byte* stored, const TensorType& type, int64_t count, void* host);

}  // namespace snug
