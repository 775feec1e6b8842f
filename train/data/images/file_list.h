#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "snug/runtime/bytes.h"

namespace snug::images {

/// Labelled files. There may be many millions, so a name is stored once, without the root, and is never moved.
class FileList {
 public:
  static constexpr int32_t kNoLabel = -1;

  explicit FileList(std::filesystem::path root = {}) : root_(std::move(root)) {}

  void add(std::string_view name, int32_t label);
  /// Adds the pictures at any depth in a folder under the root, in an order that no spelling of their names changes.
  void add_pictures(const std::string& folder, int32_t label);
  /// The files for which `flags` is `wanted`.
  FileList select(const std::vector<bool>& flags, bool wanted) const;
  /// The files of these numbers.
  FileList select(const std::vector<int64_t>& indices) const;

  const std::filesystem::path& root() const { return root_; }
  int64_t size() const { return std::ssize(entries_); }
  std::string_view name(int64_t index) const { return entries_[index].name(); }
  std::filesystem::path path(int64_t index) const { return root_ / name(index); }
  int32_t label(int64_t index) const { return entries_[index].label; }
  /// With room for the copy that sorting, pairing or splitting makes of the entries.
  Bytes bytes() const { return name_bytes_ + 2 * size() * Bytes{sizeof(Entry)}; }

 private:
  struct Entry {
    const char* text;
    uint32_t length;
    int32_t label;

    std::string_view name() const { return {text, length}; }
  };

  FileList emptied() const;
  void add(const Entry& entry);
  void sort_from(int64_t first);

  std::filesystem::path root_;
  std::shared_ptr<std::pmr::monotonic_buffer_resource> names_ = std::make_shared<std::pmr::monotonic_buffer_resource>();
  std::deque<Entry> entries_;
  Bytes name_bytes_ = 0;
};

/// What a folder holds, without what systems and tools leave behind. Links are followed.
struct Listing {
  explicit Listing(std::filesystem::path folder);

  /// Whether its pictures lie in its folders, but for a few such as a cover.
  bool is_nested() const { return pictures < std::ssize(filled); }

  std::filesystem::path path;
  std::vector<std::string> folders;  // sorted
  std::vector<std::string> filled;   // those with pictures, at any depth
  int64_t pictures = 0;              // in the folder itself
};

}  // namespace snug::images
