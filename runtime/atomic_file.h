#pragma once

#include "snug/runtime/output_file.h"

namespace snug {

/// Writes a file beside its path and renames it when whole, so that a crash or a full disk spares the earlier file.
/// The new file gets the earlier one's permissions.
class AtomicFile {
 public:
  /// Throws InputError if the path cannot be written.
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();

  /// A new name beside the path for a file that is soon renamed or deleted.
  static std::filesystem::path scratch_beside(const std::filesystem::path& path);
  /// Deletes what killed writers of this path left under such names. No other process may be writing it.
  static void remove_leftovers(const std::filesystem::path& path);
  /// Gives a file the permissions and the group of `earlier`, if that exists.
  static void inherit_permissions(const std::filesystem::path& path, const std::filesystem::path& earlier);
  /// Renames a whole file over another in the same folder, and returns once that is on the disk.
  static void replace(const std::filesystem::path& earlier, const std::filesystem::path& whole);

  void write(std::span<const std::byte> bytes) { file_.write(bytes); }
  void write_at(int64_t offset, std::span<const std::byte> bytes) {
    file_.seek(offset);
    write(bytes);
  }
  void commit();
  /// Both at once.
  void commit(std::string_view text) {
    write(std::as_bytes(std::span(text)));
    commit();
  }

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  OutputFile file_;
};

}  // namespace snug
