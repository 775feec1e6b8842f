#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>

#include "snug/runtime/bytes.h"

namespace snug {

/// A file that many threads may read at any offset. Nothing of it stays in the process's memory.
class InputFile {
 public:
  /// These throw InputError if the file is missing or damaged.
  static InputFile open(const std::filesystem::path& path);
  /// Up to `most` bytes of a gzip file's contents, by way of a temporary file. A plain file is opened whole.
  static InputFile unzip(const std::filesystem::path& path, Bytes most);
  /// The caller's bytes, which must outlive it.
  static InputFile in_memory(std::string name, std::span<const std::byte> contents);

  const std::string& name() const { return name_; }
  Bytes size() const { return size_; }
  /// What its temporary file takes of the machine's memory, where no folder on a disk could be written.
  Bytes memory_bytes() const { return on_tmpfs_ ? size_ : 0; }
  void read(Bytes offset, std::span<std::byte> target) const;
  /// The CRC-32 of up to so many bytes from its start.
  uint32_t checksum(Bytes most = INT64_MAX) const;

 private:
  InputFile(std::string name, std::FILE* file) : name_(std::move(name)), file_(file, std::fclose) {}

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  const std::byte* memory_ = nullptr;  // if there is no file
  Bytes size_ = 0;
  bool on_tmpfs_ = false;
};

}  // namespace snug
