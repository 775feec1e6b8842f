#include "snug/runtime/atomic_file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <tuple>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

// Renaming would replace a device, or a file that its owner has made read-only.
fs::path replaceable(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) {
    if (!fs::is_regular_file(path, ignored)) reject("cannot write '{}': it is not a file", path.string());
    if (access(path.c_str(), W_OK) != 0) reject("cannot write '{}': {}", path.string(), std::strerror(errno));
  }
  if (!path.has_filename()) reject("cannot write '{}': it names a folder, not a file", path.string());
  return real_path(path);
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& path)
    : path_(replaceable(path)), partial_(scratch_beside(path_)), file_(partial_, O_TRUNC, path.string()) {
  inherit_permissions(partial_, path_);
}

AtomicFile::~AtomicFile() { std::remove(partial_.c_str()); }

fs::path AtomicFile::scratch_beside(const fs::path& path) {
  static std::atomic<int> serial = 0;
  return fmt::format("{}.{}-{}.partial", real_path(path).string(), getpid(), serial++);
}

void AtomicFile::remove_leftovers(const fs::path& path) {
  const fs::path real = real_path(path);
  const std::string stem = real.filename().string() + '.';
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(real.parent_path(), ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(stem) && fnmatch("[0-9]*-[0-9]*.partial", &name[stem.size()], 0) == 0)
      fs::remove(entry, ignored);
  }
}

// Only root may give a file away, and some file systems have no permissions, so each is done if it can be.
void AtomicFile::inherit_permissions(const fs::path& path, const fs::path& earlier) {
  struct stat status {};
  if (stat(earlier.c_str(), &status) != 0) return;
  std::ignore = chown(path.c_str(), -1, status.st_gid);
  std::ignore = chmod(path.c_str(), status.st_mode & 0777);
  std::ignore = chown(path.c_str(), status.st_uid, -1);
}

void AtomicFile::replace(const fs::path& earlier, const fs::path& whole) {
  int error = std::rename(whole.c_str(), earlier.c_str()) == 0 ? 0 : errno;
  if (const int folder = open(earlier.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    if (error == 0 && fsync(folder) != 0 && errno != EINVAL) error = errno;  // not all file systems sync a folder
    close(folder);
  }
  if (error != 0) fail("cannot write '{}': {}", earlier.string(), std::strerror(error));
}

void AtomicFile::commit() {
  file_.sync();
  replace(path_, partial_);
}

}  // namespace snug
