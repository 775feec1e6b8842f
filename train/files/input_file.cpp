#include "snug/train/files/input_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

// A nameless file in the first usable folder that is in memory, or is not. Null if there is none.
std::FILE* open_scratch(const std::filesystem::path& source, bool in_memory) {
  const char* chosen = std::getenv("TMPDIR");
  for (const std::filesystem::path& folder : {std::filesystem::path(chosen ? chosen : ""),
                                              {"/tmp"},
                                              {"/var/tmp"},
                                              std::filesystem::absolute(source).parent_path()}) {
    struct statfs system {};
    if (statfs(folder.c_str(), &system) != 0) continue;
    if (in_memory != (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC)) continue;
    std::string name = folder / "snug-unzipped-XXXXXX";
    const int descriptor = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor < 0) continue;
    unlink(name.c_str());
    return fdopen(descriptor, "w+b");
  }
  return nullptr;
}

}  // namespace

InputFile InputFile::open(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = std::filesystem::file_size(path, error);
  if (error) reject("cannot read '{}': {}", path.string(), error.message());
  InputFile file(path.string(), std::fopen(path.c_str(), "rb"));
  if (!file.file_) reject("cannot read '{}': {}", path.string(), std::strerror(errno));
  file.size_ = static_cast<Bytes>(size);
  return file;
}

InputFile InputFile::unzip(const std::filesystem::path& path, Bytes most) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> zipped(gzopen(path.c_str(), "rb"), gzclose);
  if (!zipped) reject("cannot read '{}': {}", path.string(), std::strerror(errno));
  if (gzdirect(zipped.get())) return open(path);
  InputFile file(path.string(), open_scratch(path, false));
  file.on_tmpfs_ = !file.file_;
  if (file.on_tmpfs_) file.file_.reset(open_scratch(path, true));
  if (!file.file_) fail("cannot make a temporary file for '{}': {}", path.string(), std::strerror(errno));

  std::vector<char> buffer(256_KiB);
  const auto next = [&] {
    return gzread(zipped.get(), buffer.data(), std::min(std::ssize(buffer), most - file.size_));
  };
  for (int count = 0; (count = next()) > 0; file.size_ += count) {
    if (std::fwrite(buffer.data(), count, 1, file.file_.get()) != 1 || std::fflush(file.file_.get()) != 0) {
      fail("cannot write a temporary copy of '{}': {}", path.string(), std::strerror(errno));
    }
  }
  int status = Z_OK;
  const char* reason = gzerror(zipped.get(), &status);
  if (status != Z_OK) reject("damaged file {}", reason);  // zlib's text starts with the path
  return file;
}

InputFile InputFile::in_memory(std::string name, std::span<const std::byte> contents) {
  InputFile file(std::move(name), nullptr);
  file.memory_ = contents.data();
  file.size_ = std::ssize(contents);
  return file;
}

void InputFile::read(Bytes offset, std::span<std::byte> target) const {
  if (!file_) {
    if (offset + std::ssize(target) > size_) reject("'{}' is cut off", name_);
    std::copy_n(memory_ + offset, target.size(), target.begin());
    return;
  }
  while (!target.empty()) {
    const ssize_t count = pread(fileno(file_.get()), target.data(), target.size(), offset);
    if (count < 0) reject("cannot read '{}': {}", name_, std::strerror(errno));
    if (count == 0) reject("'{}' is cut off", name_);
    target = target.subspan(count);
    offset += count;
  }
}

uint32_t InputFile::checksum(Bytes most) const {
  const Bytes end = std::min(most, size_);
  std::vector<std::byte> buffer;
  uint32_t sum = 0;
  for (Bytes at = 0; at < end; at += std::ssize(buffer)) {
    buffer.resize(std::min(256_KiB, end - at));
    read(at, buffer);
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(buffer.data()), buffer.size());
  }
  return sum;
}

}  // namespace snug
