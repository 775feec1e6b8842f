#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdlib>

#include "snug/train/files/input_file.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

bool is_tmpfs(const std::filesystem::path& path) {
  struct statfs system {};
  return statfs(path.c_str(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

// Where the unzipped copy of a file lies with this TMPDIR.
std::filesystem::path copy_folder(const std::filesystem::path& zipped, const std::filesystem::path& tmpdir) {
  const char* earlier = std::getenv("TMPDIR");
  const std::string kept = earlier ? earlier : "";
  setenv("TMPDIR", tmpdir.c_str(), 1);
  const InputFile file = InputFile::unzip(zipped, 100);
  kept.empty() ? unsetenv("TMPDIR") : setenv("TMPDIR", kept.c_str(), 1);
  EXPECT_EQ(file.size(), 5);
  EXPECT_EQ(file.memory_bytes(), 0);
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::filesystem::path target = std::filesystem::read_symlink(entry, closed);
    if (target.filename().string().starts_with("snug-unzipped")) return target.parent_path();
  }
  return {};
}

TEST(Unzip, TheCopyGoesToTmpdirUnlessThatIsMemory) {
  if (is_tmpfs(".") || !is_tmpfs("/dev/shm")) GTEST_SKIP() << "needs a disk and a tmpfs";
  const std::filesystem::path folder = std::filesystem::current_path() / ("snug-unzip-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  gzFile zipped = gzopen((folder / "a.gz").c_str(), "wb");
  gzputs(zipped, "hello");
  gzclose(zipped);
  EXPECT_EQ(copy_folder(folder / "a.gz", folder), folder);
  for (const char* unfit : {"/dev/shm", "/no/such/folder"}) {
    const std::filesystem::path chosen = copy_folder(folder / "a.gz", unfit);
    EXPECT_TRUE(!chosen.empty() && !is_tmpfs(chosen)) << chosen;
  }
  EXPECT_EQ(std::filesystem::remove_all(folder), 2U) << "no copy is left";
}

}  // namespace
}  // namespace snug::testing
