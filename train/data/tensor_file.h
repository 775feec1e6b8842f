#pragma once

#include "snug/train/data/dataset.h"

namespace snug {

/// A tensor file's samples to predict for. Inputs that it lacks are left as zeros, and `holds` tells which those are.
struct TensorInputs {
  std::shared_ptr<const Dataset> samples;
  std::function<bool(const std::string& input)> holds;
};
TensorInputs tensor_inputs(const std::filesystem::path& path);

}  // namespace snug
