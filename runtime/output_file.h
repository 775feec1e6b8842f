#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace snug {

/// A file that is open for writing, with no buffer. Every failure throws an Error that gives `name`.
class OutputFile {
 public:
  /// Creates the file if it is missing, with `open`'s further flags. Throws InputError if it cannot be written.
  OutputFile(const std::filesystem::path& path, int flags, std::string name);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes) const;
  void seek(int64_t offset) const;
  /// Cuts the file to this size, and goes on writing there.
  void truncate(int64_t size) const;
  /// Returns once the contents are on the disk.
  void sync() const;
  int descriptor() const { return descriptor_; }

 private:
  [[noreturn]] void fail_to_write() const;

  std::string name_;
  int descriptor_;
};

/// The file that writing to `path` reaches, whether or not it exists: absolute, and with every link followed.
std::filesystem::path real_path(const std::filesystem::path& path);

}  // namespace snug
