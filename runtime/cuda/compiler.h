#pragma once

#include <string>

// NVRTC, which is opened on first use. Nothing here needs a GPU or a driver.
namespace snug::cuda {

/// As "major.minor". Throws InputError if NVRTC is not installed.
std::string nvrtc_version();

/// Compiles CUDA C++ for a card, given as 10 * major + minor. Throws an Error that holds NVRTC's log. For a card that
/// is newer than NVRTC the result is PTX, which the driver loads as it does a cubin.
///
/// Only an explicit `fmaf` contracts, and functions need no `__device__`. There are no headers, but the source may use:
///
///     struct f16 { unsigned short bits; };
///     struct bf16 { unsigned short bits; };
///     float widen(f16 | bf16 | float);
///     template <typename T> T narrow(float);  // rounds to the nearest, and keeps NaN
///     template <typename T> float2 widen2(unsigned pair);
///     template <typename T> unsigned narrow2(float low, float high);
std::string compile_cubin(const std::string& source, int architecture);

/// The same through the cache folder. A file that is damaged or cannot be written costs only the time to compile again.
std::string cached_cubin(const std::string& source, int architecture);

}  // namespace snug::cuda
