#include "snug/planner/budget.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>

#include "snug/runtime/fail.h"
#include "snug/runtime/text.h"

namespace snug {
namespace {

// Only a budget may be a share or "min", so only its errors suggest them.
enum class Reading : uint8_t { size, budget };

std::string spellings(Reading reading) {
  return fmt::format("write it like 3GiB, 1.5G, 512MiB{}",
                     reading == Reading::budget ? ", 3221225472, 50% or min" : " or 3221225472");
}

struct Quantity {
  double number = 0;  // or 0 if there is none
  std::string unit;   // in lower case
};

Quantity read_quantity(std::string_view text) {
  std::istringstream words(to_lower(text));
  words.imbue(std::locale::classic());
  Quantity quantity;
  if (!(words >> quantity.number)) quantity.number = 0;
  words.clear();
  for (std::string word; words >> word;) quantity.unit += word;
  return quantity;
}

Bytes read_bytes(std::string_view text, Reading reading) {
  static const std::map<std::string, double> units{
      {"", 1},         {"b", 1},       {"k", 0x1p10},   {"ki", 0x1p10}, {"kib", 0x1p10}, {"kb", 1e3},
      {"m", 0x1p20},   {"mi", 0x1p20}, {"mib", 0x1p20}, {"mb", 1e6},    {"g", 0x1p30},   {"gi", 0x1p30},
      {"gib", 0x1p30}, {"gb", 1e9},    {"t", 0x1p40},   {"ti", 0x1p40}, {"tib", 0x1p40}, {"tb", 1e12}};
  const auto [number, unit] = read_quantity(text);
  if (number <= 0) reject("'{}' is not a positive size; {}", text, spellings(reading));
  if (!units.contains(unit)) reject("'{}' has no unit that snug knows; {}", text, spellings(reading));
  if (unit.empty() && (number < 1_MiB || number != std::floor(number))) {
    if (number <= 1 && reading == Reading::budget)
      reject("'{}' needs a unit: did you mean {:g}GiB or {:g}%?", text, number, number * 100);
    reject("'{}' needs a unit: did you mean {:g}GiB or {:g}MiB?", text, number, number);
  }
  const double bytes = number * units.at(unit);
  if (bytes > 0x1p53) reject("'{}' is more memory than any device has", text);
  return std::max<Bytes>(1, std::llround(bytes));
}

}  // namespace

Bytes parse_bytes(std::string_view text) { return read_bytes(text, Reading::size); }

Budget parse_budget(std::string_view text) {
  const auto [number, unit] = read_quantity(text);
  if (number == 0 && unit == "min") return Budget::minimum();
  if (number <= 0 || unit != "%") return read_bytes(text, Reading::budget);
  if (number > 100) reject("'{}' is more than the whole device", text);
  return Budget::share_of_device(number / 100);
}

}  // namespace snug
