#pragma once

#include <optional>

#include "snug/train/data/images.h"
#include "snug/train/data/images/file_list.h"

// Which of a folder's files are for training, and which are held out.
namespace snug::images {

/// The first of these names that a folder has, in any case.
std::optional<std::string> find_folder(const Listing& listing, std::initializer_list<std::string_view> names);

/// The folders that are named as the parts of a data set are.
struct Parts {
  std::optional<std::string> train, validation, test;
};
Parts find_parts(const Listing& listing);

void check_options(const ImageOptions& options);

/// Takes out a share of each class: at least one picture, and never all.
FileList hold_out(FileList& files, double share, uint64_t seed);

}  // namespace snug::images
