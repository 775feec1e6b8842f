#include "snug/ops/mma/source.h"

#include <fmt/format.h>

namespace snug::mma {

std::string source_start(bool bf16, bool turing, bool hopper, const std::string& fields) {
  constexpr const char* kSharedText =
#include <mma.inc>
      ;
  return fmt::format(R"(using uint8_t = unsigned char;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
#define SNUG_HALF "{}"
#define SNUG_BF16 {}
#define SNUG_TURING {}
#define SNUG_HOPPER {}
#define SNUG_FILL_SPEC {}
{})",
                     bf16 ? "bf16" : "f16", bf16, turing, hopper, fields, kSharedText);
}

}  // namespace snug::mma
