#pragma once

#include <nlohmann/json.hpp>

#include "snug/runtime/fail.h"

// JSON from a file that may be damaged.
namespace snug {

/// A limit that the text or a number passes.
class JsonLimit : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws JsonLimit, before it builds anything, for text that nests too deep or holds too many values.
nlohmann::json parse_within_limits(const std::string& text);

/// Throws JsonLimit for anything but an integer in this range. The library's own conversions truncate and wrap.
int64_t whole_number(const nlohmann::json& value, int64_t most, int64_t least = 0);

/// Gives `read` the parsed text. A fault of syntax, of type or of a limit becomes an InputError with the complaint.
template <typename Read>
auto read_json(const std::string& text, const std::string& complaint, const Read& read) {
  try {
    return read(parse_within_limits(text));
  } catch (const nlohmann::json::exception&) {
    throw InputError(complaint);
  } catch (const JsonLimit& limit) {
    reject("{}: {}", complaint, limit.what());
  }
}

}  // namespace snug
