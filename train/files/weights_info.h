#pragma once

#include <map>
#include <optional>

#include "snug/train/data/images.h"

namespace snug {

/// What travels in a weights file beside the tensors, so that using it needs nothing else. Any part may be unknown. A
/// trainer fills in what it knows from its model, and from the data set whose batches a Loader gave it.
struct WeightsInfo {
  std::string model;
  Size2 size = 0;
  std::vector<std::string> class_names;
  Resize resize = Resize::crop;
  std::vector<Size2> other_sizes;  // of a model with several
  /// Training took the data's values as they were, so how to scale a picture for it is unknown.
  bool raw_inputs = false;
  /// What training held out of its data. The share is 0 if it did not split the data.
  std::optional<ValSplit> split;
  /// With a split, a few of the files that it trained on: checksums of their contents, by keys of their names. Of a
  /// tensor file, the keys are those of a few rows.
  std::map<uint64_t, uint32_t> trained_on;
  NormalizeOptions normalization;
  /// For adapters: their alpha, and the weights that they lie on, by path and by a checksum of a sample of them.
  double lora_alpha = 0;
  std::string base;
  uint32_t base_checksum = 0;
  bool base_in_nf4 = false;

  std::vector<Size2> sizes() const;
};

/// Of a weights file or a state file. Throws InputError for a file that is missing or damaged.
WeightsInfo read_weights_info(const std::filesystem::path& path);

}  // namespace snug
