#pragma once

#include "snug/cli/arguments.h"

namespace snug::cli {

/// The losses and the mixing that the options ask for.
struct Recipe {
  std::optional<float> focal;
  float dice = 0;
  float mixup = 0;

  static Recipe of(const Arguments& arguments) { return {arguments.focal, arguments.dice, arguments.mixup}; }
  Model applied_to(const Model& model, const CrossEntropyOptions& loss) const;
};

}  // namespace snug::cli
