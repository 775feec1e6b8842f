#pragma once

#include <cstdio>
#include <filesystem>
#include <span>

namespace snug {

/// Writes a file beside its path and renames it when whole, so that a crash or a full disk spares the earlier file.
class AtomicFile {
 public:
  /// Throws InputError if the path cannot be written.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  /// Deletes what killed writers of this path left beside it. No other process may be writing it.
  static void remove_leftovers(const std::filesystem::path& path);

  void write(std::span<const std::byte> bytes);
  void commit();
  /// Both at once.
  void commit(std::string_view text) {
    write(std::as_bytes(std::span(text)));
    commit();
  }

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::FILE* file_ = nullptr;
};

}  // namespace snug
