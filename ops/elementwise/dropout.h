#pragma once

#include <string_view>

#include "snug/ops/elementwise/dropout_mask.h"
#include "snug/ops/elementwise/elementwise.h"

namespace snug {

/// (x, piece) -> y. It is its own gradient, so no mask is stored.
class Dropout final : public Elementwise {
 public:
  explicit Dropout(const DropoutMask& mask);

  void gradient(Backprop& step) const override;

  const DropoutMask mask;
};

/// How many ops of this name the scope already has. It goes into a mask's key, so that a scope that is used twice draws
/// two masks.
int64_t earlier_uses(const Scope& scope, std::string_view op);

}  // namespace snug
