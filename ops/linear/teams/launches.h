#pragma once

#include <array>
#include <optional>
#include <string>

#include "snug/ops/linear/teams/spec.h"
#include "snug/ops/linear/two_products.h"
#include "snug/ops/mma/tiled_tensor.h"

// The host's side of Hopper's two products. It needs no GPU.
namespace snug::mma::teams {

/// Empty for another card, and for sizes that the kernel does not take.
std::optional<Spec> spec_for(const TwoProducts& products, int architecture);

struct Launch {
  Arguments arguments;
  /// The caller fills in the arguments' map for each of these.
  std::array<TiledTensor, 4> factors;
};
Launch launch_for(const Spec& spec, const TwoProducts& products, int most_blocks);

/// For NVRTC. Its one kernel is `kKernelName`, which takes the Arguments.
std::string source_of(const Spec& spec);
inline constexpr const char* kKernelName = "two_products";

}  // namespace snug::mma::teams
