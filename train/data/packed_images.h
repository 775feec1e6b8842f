#pragma once

#include <algorithm>

#include "snug/train/data/dataset.h"

namespace snug {

/// A data set of small pictures that are packed into a few files, with a byte for each label.
class PackedImages : public Dataset {
 public:
  int64_t size() const override { return std::ssize(labels_); }
  int64_t classes() const override { return std::max(10, *std::ranges::max_element(labels_) + 1); }
  std::vector<std::string> class_names() const override { return names_; }
  std::vector<int64_t> class_counts() const override {
    std::vector<int64_t> counts(classes());
    for (const uint8_t label : labels_) ++counts[label];
    return counts;
  }
  Bytes working_bytes(int threads) const override {
    return Dataset::working_bytes(threads) + size() + threads * 256_KiB;
  }

 protected:
  std::vector<uint8_t> labels_;
  std::vector<std::string> names_;
};

bool holds_idx_files(const std::filesystem::path& folder);
/// The four files of any of MNIST's family, whose classes have no names here.
Data idx_files(const std::filesystem::path& folder);

bool holds_cifar10(const std::filesystem::path& folder);

}  // namespace snug
