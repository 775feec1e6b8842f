#pragma once

#include <string>
#include <string_view>

// Names from files and arguments, which may hold any bytes.
namespace snug {

/// With U+FFFD in place of each sequence that is not UTF-8.
std::string as_utf8(std::string_view text);

/// As UTF-8, with '?' for each character that could break a line, command a terminal or turn the text around.
std::string printable(std::string_view text);
/// The same, but its line ends stay.
std::string printable_lines(std::string_view text);

/// Changes only the letters A to Z.
std::string to_lower(std::string_view text);

}  // namespace snug
