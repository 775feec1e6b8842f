#pragma once

#include <algorithm>

#include "snug/train/data/images/image_set.h"

namespace snug::images {

/// Whether a folder is one for `mask_folder`.
bool holds_masks(const std::filesystem::path& folder);

/// Image files, each with a mask.
class MaskSet final : public ImageSet {
 public:
  /// Reads every mask, to check it and to count its classes.
  MaskSet(FileList pictures, FileList masks, const ImageOptions& options, std::shared_ptr<BadImages> bad_images);

  /// Counts those that only another part of the data holds too.
  void include_classes(int64_t classes) { counts_.resize(std::max(classes, std::ssize(counts_))); }

  void read(int64_t index, const Sample& sample) const override;
  int64_t classes() const override { return std::ssize(counts_); }
  std::vector<int64_t> class_counts() const override { return counts_; }
  Bytes working_bytes(int threads) const override;

 private:
  void scan(int64_t index, std::mutex& mutex);

  FileList masks_;
  std::vector<int64_t> counts_;  // of pixels
  Bytes most_mask_bytes_ = 0;
};

}  // namespace snug::images
