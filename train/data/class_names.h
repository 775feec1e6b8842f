#pragma once

#include <string>

// The same name is spelt in other bytes on macOS, and in another case on Windows. One that is not UTF-8 stays as it is.
namespace snug {

/// In Unicode's composed form, NFC.
std::string normal_name(std::string_view name);

/// Also with its case folded, and no spaces around it.
std::string loose_name(std::string_view name);

inline bool same_class_name(std::string_view a, std::string_view b) { return normal_name(a) == normal_name(b); }

}  // namespace snug
