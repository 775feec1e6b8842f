#pragma once

#include <cstdint>
#include <string>

namespace snug {

using Bytes = int64_t;

inline namespace literals {
constexpr Bytes operator""_KiB(unsigned long long count) { return static_cast<Bytes>(count) << 10; }
constexpr Bytes operator""_MiB(unsigned long long count) { return static_cast<Bytes>(count) << 20; }
constexpr Bytes operator""_GiB(unsigned long long count) { return static_cast<Bytes>(count) << 30; }
constexpr Bytes operator""_GiB(long double count) { return static_cast<Bytes>(count * (1 << 30)); }
}  // namespace literals

/// "3072 MiB", or KiB below one MiB. Rounds up, so a minimum typed back as printed still fits.
std::string format_bytes(Bytes bytes);

}  // namespace snug
