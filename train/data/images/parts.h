#pragma once

#include <optional>

#include "snug/train/data/images/file_list.h"

// What a folder's name says of its place in a data set.
namespace snug::images {

enum class Part : uint8_t { none, train, validation, test };
enum class Content : uint8_t { unknown, pictures, masks };

/// "Seg_Train2017" is for training, and its other word is "seg".
struct FolderName {
  explicit FolderName(const std::string& name);

  Part part = Part::none;
  Content content = Content::unknown;
  int rarity = 0;    // of its words; of two folders for one purpose, the one with the usual name is taken
  std::string rest;  // the words that name neither
};

/// The folders that are named as the parts of a data set are.
struct Parts {
  std::optional<std::string> train, validation, test;
  std::vector<std::string> others;  // that hold pictures
};
/// A name with more words, such as "training_set", counts only beside another part's with the same ones. Throws
/// InputError if two folders are for training.
Parts find_parts(const Listing& listing);

}  // namespace snug::images
