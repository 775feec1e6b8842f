#include "snug/train/files/json_input.h"

namespace snug {

nlohmann::json parse_within_limits(const std::string& text) {
  // The library copies and compares by recursion, and spends up to 100 bytes on a value.
  constexpr int64_t kMostDepth = 16;
  constexpr int64_t kMostValues = 1 << 22;
  int64_t depth = 0;
  int64_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (letter == ']' || letter == '}') --depth;
    if (opens && ++depth > kMostDepth) throw JsonLimit(fmt::format("it nests more than {} deep", kMostDepth));
    if ((opens || letter == ',') && ++values > kMostValues)
      throw JsonLimit(fmt::format("it holds more than {} values", kMostValues));
  }
  return nlohmann::json::parse(text);
}

int64_t whole_number(const nlohmann::json& value, int64_t most, int64_t least) {
  const bool fits = value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number_integer();
  if (fits && value.get<int64_t>() >= least && value.get<int64_t>() <= most) return value;
  throw JsonLimit(fmt::format("it has {} in place of a whole number from {} to {}",
                              value.is_number() ? value.dump() : std::string("some ") + value.type_name(), least,
                              most));
}

}  // namespace snug
