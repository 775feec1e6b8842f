#include "snug/train/files/json_input.h"

#include <vector>

#include "snug/runtime/text.h"
#include "snug/train/files/input_file.h"

namespace snug {
namespace {

using Json = nlohmann::json;

// The library copies and compares by recursion.
constexpr int64_t kMostDepth = 16;

// The library's parser with a callback would build values meanwhile, and take quadratic time over a table of objects.
class Limits final : public Json::json_sax_t {
 public:
  explicit Limits(int64_t most_values) : most_values_(most_values) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(int64_t /*value*/) override { return count(); }
  bool number_unsigned(uint64_t /*value*/) override { return count(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count(); }
  bool string(std::string& /*value*/) override { return count(); }
  bool binary(Json::binary_t& /*value*/) override { return count(); }
  bool key(std::string& /*name*/) override { return true; }
  bool start_object(size_t /*size*/) override { return descend(); }
  bool start_array(size_t /*size*/) override { return descend(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool parse_error(size_t /*place*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool count() {
    if (++values_ > most_values_) throw JsonLimit(fmt::format("it holds more than {} values", most_values_));
    return true;
  }
  bool descend() {
    if (++depth_ > kMostDepth) throw JsonLimit(fmt::format("it nests more than {} deep", kMostDepth));
    return count();
  }

  int64_t most_values_;
  int64_t values_ = 0;
  int64_t depth_ = 0;
};

}  // namespace

Json parse_within_limits(const std::string& text, int64_t most_values) {
  Limits limits(most_values);
  Json::sax_parse(text, &limits);
  return Json::parse(text);
}

std::string dump_within_limits(const Json& value, const char* what) try {
  std::string text = value.dump();
  Limits limits(kMostJsonValues);
  Json::sax_parse(text, &limits);
  return text;
} catch (const JsonLimit& limit) {
  reject("a file has no room for {}: {}", what, limit.what());
}

Json text_to_json(const std::string& text) {
  return as_utf8(text) == text ? Json(text) : Json(std::vector<uint8_t>(text.begin(), text.end()));
}

std::string text_from_json(const Json& stored) {
  if (stored.is_string()) return stored;
  std::string bytes;
  for (const Json& byte : stored) bytes += static_cast<char>(whole_number(byte, UINT8_MAX));
  return bytes;
}

int64_t whole_number(const nlohmann::json& value, int64_t most, int64_t least) {
  const bool fits = value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number_integer();
  if (fits && value.get<int64_t>() >= least && value.get<int64_t>() <= most) return value;
  throw JsonLimit(fmt::format("it has {} in place of a whole number from {} to {}",
                              value.is_number() ? value.dump() : std::string("some ") + value.type_name(), least,
                              most));
}

std::string read_small_file(const std::filesystem::path& path) {
  const InputFile file = InputFile::open(path);
  if (file.size() > 16_MiB) reject("'{}' has {} bytes, but the most is 16 MiB", file.name(), file.size());
  std::string text(file.size(), 0);
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace snug
