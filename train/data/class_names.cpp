#include "snug/train/data/class_names.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace snug {
namespace {

std::string compose(std::string_view name, int options) {
  if (std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; })) return std::string(name);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &mapped,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options));
  const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
  return length < 0 ? std::string(name) : std::string(mapped, mapped + length);
}

}  // namespace

std::string normal_name(std::string_view name) { return compose(name, 0); }

std::string loose_name(std::string_view name) {
  std::string loose = compose(name, UTF8PROC_CASEFOLD);
  for (char& letter : loose) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  loose.erase(loose.find_last_not_of(' ') + 1);
  return loose.erase(0, loose.find_first_not_of(' '));
}

}  // namespace snug
