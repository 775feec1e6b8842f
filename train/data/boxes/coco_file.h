#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "snug/runtime/ir/shape.h"

namespace snug {

/// What boxes need of a COCO file, as it stands there. Ids are text, as some tools write them so.
struct CocoFile {
  struct Image {
    std::string id;
    std::string file_name;
    Size2 size;  // 0 where it is not given
  };
  struct Category {
    std::string id;
    std::string name;
  };
  struct Annotation {
    std::string id;
    std::string image;
    std::string category;
    std::optional<std::array<float, 4>> box;  // left, top, width and height
    bool crowd = false;
  };

  /// Takes one entry at a time, as the outlines in such a file can run to gigabytes. Throws InputError if it is
  /// damaged.
  explicit CocoFile(const std::filesystem::path& path);

  std::vector<Image> images;
  std::vector<Category> categories;  // in the order of their ids
  std::vector<Annotation> annotations;
};

/// The files of annotations in a folder.
struct CocoLayout {
  std::filesystem::path train, validation, test;

  explicit CocoLayout(const std::filesystem::path& folder);
  bool exists() const { return !train.empty() || !validation.empty() || !test.empty(); }
};

}  // namespace snug
