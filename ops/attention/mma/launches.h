#pragma once

#include <array>
#include <string>
#include <vector>

#include "snug/ops/attention/attention.h"
#include "snug/ops/attention/mma/arguments.h"
#include "snug/ops/mma/tiled_tensor.h"

// The host's side of attention on tensor cores. It follows from the form and the card alone, and needs no GPU.
namespace snug::mma {

/// Why these kernels do not take it, or empty.
std::string obstacle(const AttentionForm& form, DType dtype, int architecture);

/// For a wider head the registers cannot hold the gradients of both keys and values, so each has a kernel.
inline constexpr int64_t kWidestForBothSums = 128;

/// The kernels of one op, in order.
std::vector<Spec> specs_for(const AttentionForm& form, AttentionPass pass, DType dtype, int architecture);

struct Launch {
  Arguments arguments;
  int64_t blocks = 0;
  /// The caller fills in the arguments' map for each of these that has data.
  std::array<TiledTensor, 4> tensors{};
};
Launch launch_for(const Spec& spec, const AttentionForm& form, const Call& call);

/// For NVRTC. Its one kernel is `kKernelName`, which takes the Arguments.
std::string source_of(const Spec& spec);
inline constexpr const char* kKernelName = "mma_attention";

}  // namespace snug::mma
