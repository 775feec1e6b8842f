#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "snug/runtime/bytes.h"

namespace snug::images {

/// Labelled files. Each costs its name under the root and 12 bytes, since there may be many millions.
class FileList {
 public:
  static constexpr int32_t kNoLabel = -1;

  explicit FileList(std::filesystem::path root = {}) : root_(std::move(root)) {}

  void add(std::string_view name, int32_t label);
  void shrink_to_fit();

  const std::filesystem::path& root() const { return root_; }
  int64_t size() const { return std::ssize(labels_); }
  std::string_view name(int64_t index) const;
  std::filesystem::path path(int64_t index) const { return root_ / name(index); }
  int32_t label(int64_t index) const { return labels_[index]; }
  Bytes bytes() const { return std::ssize(names_) + 12 * size(); }

 private:
  std::filesystem::path root_;
  std::string names_;
  std::vector<size_t> starts_{0};
  std::vector<int32_t> labels_;
};

/// What a folder holds, sorted, without what systems and tools leave behind. Links are followed.
struct Listing {
  explicit Listing(const std::filesystem::path& folder);

  std::vector<std::string> folders;
  std::vector<std::string> pictures;
};

/// Adds the pictures at any depth in a folder under the list's root.
void add_pictures(FileList& files, const std::string& folder, int32_t label);

std::string lower_case(std::string text);

}  // namespace snug::images
