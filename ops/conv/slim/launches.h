#pragma once

#include <optional>
#include <string>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/conv/slim/spec.h"

// The host's side of the slim convolutions. It follows from the shape and the card alone, and needs no GPU.
namespace snug::mma::slim {

/// Whether the kernels take its type, channels and taps. A very wide dilation may still leave it without a Spec.
bool takes(const Convolution& op, DType dtype, int architecture);
std::optional<Spec> spec_for(const Convolution& op, DType dtype, int architecture, const Ending& ending = {});
/// For a 1x1 convolution, which cuBLASLt does better unless it has an Ending.
std::optional<Spec> spec_for_product(const TensorType& sources, const TensorType& targets, bool transposed,
                                     int architecture, const Ending& ending);
Axis axis_of(const WindowAxis& axis, bool transposed = false);

/// The workspace that each slice needs.
Bytes slice_bytes(const Spec& spec);
/// For a call whose first two inputs are a Convolution's, with as many slices as the blocks, the tiles and its
/// workspace allow. Sums are the call's first outputs, and their targets follow them. The caller adds what the Ending
/// needs.
Arguments arguments_for(const Spec& spec, const Call& call, int blocks);

/// For NVRTC. Its one kernel is `kKernelName`, which takes the Arguments.
std::string source_of(const Spec& spec);
inline constexpr const char* kKernelName = "slim_convolution";

}  // namespace snug::mma::slim
