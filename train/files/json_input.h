#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

#include "snug/runtime/fail.h"

// JSON from a file that may be damaged.
namespace snug {

/// A limit that the text or a number passes.
class JsonLimit : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The library spends up to 100 bytes on a value.
inline constexpr int64_t kMostJsonValues = 1 << 22;

/// Throws JsonLimit, before it builds anything, for text that nests too deep or holds too many values.
nlohmann::json parse_within_limits(const std::string& text, int64_t most_values = kMostJsonValues);

/// Throws an InputError that says `what` is too large for text that could not be read again.
std::string dump_within_limits(const nlohmann::json& value, const char* what);

/// JSON's strings hold only UTF-8, so other text is stored as a list of its bytes.
nlohmann::json text_to_json(const std::string& text);
std::string text_from_json(const nlohmann::json& stored);

/// Throws JsonLimit for anything but an integer in this range. The library's own conversions truncate and wrap.
int64_t whole_number(const nlohmann::json& value, int64_t most, int64_t least = 0);

/// Gives `read` the parsed text. A fault of syntax, of type or of a limit becomes an InputError with the complaint.
template <typename Read>
auto read_json(const std::string& text, const std::string& complaint, const Read& read,
               int64_t most_values = kMostJsonValues) {
  try {
    return read(parse_within_limits(text, most_values));
  } catch (const nlohmann::json::exception&) {
    throw InputError(complaint);
  } catch (const JsonLimit& limit) {
    reject("{}: {}", complaint, limit.what());
  }
}

/// Throws InputError for a file that is missing, or larger than any table of names.
std::string read_small_file(const std::filesystem::path& path);

/// `read_json` of a file. The complaint says what is wrong with one that is damaged.
template <typename Read>
auto read_json_file(const std::filesystem::path& path, const char* complaint, const Read& read) {
  return read_json(read_small_file(path), fmt::format("'{}' is damaged: {}", path.string(), complaint), read);
}

}  // namespace snug
