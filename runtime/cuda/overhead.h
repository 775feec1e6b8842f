#pragma once

#include <optional>
#include <string_view>

#include "snug/runtime/profile.h"

// What a process holds on a card outside its arena.
namespace snug::cuda {

struct OverheadReading {
  Bytes measured = 0;
  bool own = false;  // the driver gave it for this process, so no neighbour has moved it
  bool exclusive = false;
  bool ranks = false;
  Bytes remembered = 0;
};

struct Overhead {
  Bytes bytes = 0;  // to plan with
  std::optional<Bytes> to_remember;
};

/// `expected` holds the overhead that was known or guessed beforehand.
Overhead judge_overhead(const OverheadReading& reading, const DeviceProfile& expected);

/// 0 for a cache's text that no context could have given.
Bytes read_remembered_overhead(std::string_view text);

}  // namespace snug::cuda
