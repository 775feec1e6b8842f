#pragma once

#include <fmt/format.h>

#include <utility>

#include "snug/runtime/error.h"

namespace snug {

/// Throws for something that the user can correct.
template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> text, Args&&... args) {
  throw InputError(fmt::format(text, std::forward<Args>(args)...));
}

/// Throws for a failure of snug, a library or the machine.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> text, Args&&... args) {
  throw Error(fmt::format(text, std::forward<Args>(args)...));
}

}  // namespace snug
