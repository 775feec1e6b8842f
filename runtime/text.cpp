#include "snug/runtime/text.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

namespace snug {

std::string as_utf8(std::string_view text) {
  using Json = nlohmann::json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string printable_lines(std::string_view text) {
  using namespace std::string_view_literals;
  // UTF-8 sorts as its code points do. The last range is of two that XML does not allow.
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kMasked{{{"\0"sv, "\t"},
                                                                                  {"\v", "\x1F"},
                                                                                  {"\x7F", "\x7F"},
                                                                                  {"\xC2\x80", "\xC2\x9F"},
                                                                                  {"\xE2\x80\xA8", "\xE2\x80\xAE"},
                                                                                  {"\xE2\x81\xA6", "\xE2\x81\xA9"},
                                                                                  {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}}};
  const std::string valid = as_utf8(text);
  std::string safe;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto masked = std::ranges::find_if(kMasked, [&](const auto& range) {
      const std::string_view start = rest.substr(0, range.first.size());
      return range.first <= start && start <= range.second;
    });
    safe += masked == kMasked.end() ? rest[0] : '?';
    rest.remove_prefix(masked == kMasked.end() ? 1 : masked->first.size());
  }
  return safe;
}

std::string printable(std::string_view text) {
  std::string line = printable_lines(text);
  std::ranges::replace(line, '\n', '?');
  return line;
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  return lower;
}

}  // namespace snug
