#pragma once

#include <string>
#include <string_view>

#include "snug/runtime/ir/loop.h"

// The CUDA words for a Loop's parts.
namespace snug::cuda {

/// What every generated loop may call. It follows the prelude of `compile_cubin`.
std::string_view loop_library();

std::string_view type_name(DType dtype);
std::string literal(float number);
/// A primitive that is no leaf, of the arguments {0}, {1} and {2}.
std::string_view pattern_of(Primitive kind);

}  // namespace snug::cuda
