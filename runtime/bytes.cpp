#include "snug/runtime/bytes.h"

#include <fmt/format.h>

#include "snug/runtime/arithmetic.h"

namespace snug {

std::string format_bytes(Bytes bytes) {
  if (bytes < 1_MiB) return fmt::format("{} KiB", ceil_div(bytes, 1_KiB));
  return fmt::format("{} MiB", ceil_div(bytes, 1_MiB));
}

}  // namespace snug
