#pragma once

#include <string>

namespace snug::mma {

/// How a tensor-core kernel's source for NVRTC starts: with the files of this folder. `fields` are statements that fill
/// in its Spec, `s`.
std::string source_start(bool bf16, bool turing, bool hopper, const std::string& fields);

}  // namespace snug::mma
