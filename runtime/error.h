#pragma once

#include <stdexcept>
#include <string>

#include "snug/runtime/bytes.h"

namespace snug {

/// The base of everything that snug throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad option, file, shape or device.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The step does not fit the budget, or the memory that is free.
class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, Bytes budget_bytes, Bytes minimum_bytes)
      : Error(message), budget_bytes_(budget_bytes), minimum_bytes_(minimum_bytes) {}

  Bytes budget_bytes() const { return budget_bytes_; }
  /// The smallest budget that the same request fits.
  Bytes minimum_bytes() const { return minimum_bytes_; }

 private:
  Bytes budget_bytes_;
  Bytes minimum_bytes_;
};

}  // namespace snug
