#pragma once

#include "snug/train/files/weights_info.h"

namespace snug {

/// Where a trainer's weights come from, which their files are to tell.
class Provenance {
 public:
  /// Takes note of a data set that is trained on. It is quick for the same one again.
  void note(const std::shared_ptr<const Dataset>& data);
  /// The caller's info, with what the data and each variant's inputs add to it. A data set knows best how it resizes.
  WeightsInfo complete(WeightsInfo info, const std::vector<std::vector<Field>>& variants) const;

  std::filesystem::path start;  // the weights file, if any
  double lora_alpha = 0;
  uint32_t base_checksum = 0;
  bool base_in_nf4 = false;

 private:
  std::weak_ptr<const Dataset> data_;
  WeightsInfo from_data_;
  std::optional<Resize> resize_;
};

/// Whether the data holds one of the files in `WeightsInfo::trained_on`, or many of its rows, wherever it has been
/// moved.
bool was_trained_on(const WeightsInfo& info, const Dataset& data);

}  // namespace snug
