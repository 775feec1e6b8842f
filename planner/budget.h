#pragma once

#include <string_view>

#include "snug/runtime/bytes.h"

namespace snug {

/// All the memory that snug may hold on the device.
struct Budget {
  enum class Kind : uint8_t { free, bytes, share, minimum, unlimited };
  Kind kind = Kind::free;
  Bytes bytes = 0;
  double share = 0;

  /// What is free when the plan is made, less a reserve of 10%.
  Budget() = default;
  Budget(Bytes bytes) : kind(Kind::bytes), bytes(bytes) {}

  /// A share, from 0 to 1, of the device's total memory.
  static Budget share_of_device(double share) { return {Kind::share, share}; }
  /// The least that any plan needs.
  static Budget minimum() { return {Kind::minimum, 0}; }
  /// What the fastest plan needs, whether or not the device has it.
  static Budget unlimited() { return {Kind::unlimited, 0}; }

 private:
  Budget(Kind kind, double share) : kind(kind), share(share) {}
};

/// Reads "3GiB", "3 gb", "1.5G" or "3221225472". KiB, MiB, GiB and a bare K, M, G are powers of 1024; KB, MB, GB are
/// powers of 1000. Throws InputError, with the likely spellings, for a bare number that is too small to be bytes.
Bytes parse_bytes(std::string_view text);

/// Reads what `parse_bytes` does, "50%" and "min".
Budget parse_budget(std::string_view text);

}  // namespace snug
