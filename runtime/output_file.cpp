#include "snug/runtime/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "snug/runtime/fail.h"

namespace snug {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path, int flags, std::string name)
    : name_(std::move(name)), descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666)) {
  if (descriptor_ < 0) reject("cannot write '{}': {}", name_, std::strerror(errno));
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to_write();
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void OutputFile::seek(int64_t offset) const {
  if (lseek(descriptor_, offset, SEEK_SET) < 0) fail_to_write();
}

void OutputFile::truncate(int64_t size) const {
  if (ftruncate(descriptor_, size) != 0 || lseek(descriptor_, size, SEEK_SET) < 0) fail_to_write();
}

void OutputFile::sync() const {
  if (fsync(descriptor_) != 0) fail_to_write();
}

void OutputFile::fail_to_write() const { fail("cannot write '{}': {}", name_, std::strerror(errno)); }

fs::path real_path(const fs::path& path) try {
  const fs::path real = fs::weakly_canonical(fs::absolute(path));
  // What remains is a link to a file that is yet to be written.
  return fs::is_symlink(real) ? real_path(real.parent_path() / fs::read_symlink(real)) : real;
} catch (const fs::filesystem_error& error) {
  reject("cannot write '{}': {}", path.string(), error.code().message());
}

}  // namespace snug
