#pragma once

#include "snug/train/data/images.h"

namespace snug {

/// What travels in a weights file beside the tensors, so that using it needs nothing else. Any part may be unknown.
struct WeightsInfo {
  std::string model;
  Size2 size = 0;
  std::vector<std::string> class_names;
  Resize resize = Resize::crop;
  std::vector<Size2> other_sizes;  // of a model with several

  std::vector<Size2> sizes() const;
};

/// Of a weights file or a state file. Throws InputError for a file that is missing or damaged.
WeightsInfo read_weights_info(const std::filesystem::path& path);

}  // namespace snug
