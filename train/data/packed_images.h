#pragma once

#include "snug/train/data/images.h"

namespace snug {

/// Small pictures that are packed into a few files, with a byte for each label.
struct PackedImages {
  std::vector<uint8_t> labels;
  std::vector<std::filesystem::path> files;
  /// Fills a sample's "inputs". Several threads call it at once.
  std::function<void(int64_t index, const Sample& sample, Augment augment)> draw;
  Bytes held_bytes = 0;
};

/// The held-out part is `options.val_split` of the training part, or else the test part, which may be empty.
Data packed_data(PackedImages train, PackedImages test, const std::vector<std::string>& names, Augment augment,
                 const ImageOptions& options);

bool holds_idx_files(const std::filesystem::path& folder);
/// The four files of any of MNIST's family, whose classes have no names here.
Data idx_files(const std::filesystem::path& folder, const ImageOptions& options);
/// Of the options, only the split applies.
Data fashion_mnist(const ImageOptions& options,
                   const std::filesystem::path& folder = "/usr/share/datasets/fashion-mnist");

bool holds_cifar10(const std::filesystem::path& folder);

}  // namespace snug
