#pragma once

#include <cstdint>

// NVRTC compiles this too.
namespace snug::mma {

/// The driver's description of a tensor, for Hopper's copy engine.
struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

}  // namespace snug::mma
