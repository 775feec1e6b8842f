#include "snug/runtime/atomic_file.h"

#include <fnmatch.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "snug/runtime/fail.h"

namespace snug {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  static std::atomic<int> serial = 0;
  std::error_code ignored;
  if (fs::exists(path_, ignored)) {
    // Renaming would replace a device or a link itself.
    if (!fs::is_regular_file(path_)) reject("cannot write '{}': it is not a file", path_.string());
    path_ = fs::canonical(path_);
  }
  partial_ = fmt::format("{}.{}-{}.partial", path_.string(), getpid(), serial++);
  file_ = std::fopen(partial_.c_str(), "wb");
  if (!file_) reject("cannot write '{}': {}", path_.string(), std::strerror(errno));
}

AtomicFile::~AtomicFile() {
  std::fclose(file_);
  std::remove(partial_.c_str());
}

void AtomicFile::remove_leftovers(const fs::path& path) {
  const fs::path real = fs::weakly_canonical(fs::absolute(path));
  const std::string stem = real.filename().string() + '.';
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(real.parent_path(), ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(stem) && fnmatch("[0-9]*-[0-9]*.partial", &name[stem.size()], 0) == 0)
      fs::remove(entry, ignored);
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
}

void AtomicFile::commit() {
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0) fail_to_write();
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) fail_to_write();
}

void AtomicFile::fail_to_write() const { fail("cannot write '{}': {}", path_.string(), std::strerror(errno)); }

}  // namespace snug
