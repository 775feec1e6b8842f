// The linker sends the library's calls of write, rename and fsync through this file.

#include <cerrno>
#include <random>
#include <utility>

#include "tests/support/run_folder.h"

namespace snug::testing {
namespace {

// Counts the calls, and fails one of them: alone, or with all that follow, which leaves the files as a kill does.
struct FailingDisk {
  int64_t failing_call = -1;
  bool stays_broken = false;
  double written_share = 0;  // of the write that fails
  int64_t calls = 0;

  bool fails() {
    errno = ENOSPC;
    const int64_t call = calls++;
    return failing_call >= 0 && (call == failing_call || (stays_broken && call > failing_call));
  }
};

FailingDisk* failing_disk = nullptr;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage): the linker's names
extern "C" {
ssize_t __real_write(int descriptor, const void* bytes, size_t count);
int __real_rename(const char* from, const char* to);
int __real_fsync(int descriptor);

ssize_t __wrap_write(int descriptor, const void* bytes, size_t count) {
  if (!failing_disk || !failing_disk->fails()) return __real_write(descriptor, bytes, count);
  __real_write(descriptor, bytes, static_cast<size_t>(std::exchange(failing_disk->written_share, 0) * count));
  errno = ENOSPC;
  return -1;
}
int __wrap_rename(const char* from, const char* to) {
  return failing_disk && failing_disk->fails() ? -1 : __real_rename(from, to);
}
int __wrap_fsync(int descriptor) { return !failing_disk ? __real_fsync(descriptor) : failing_disk->fails() ? -1 : 0; }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

namespace {

class FailingDiskRun : public RunInFolder {
 protected:
  void TearDown() override {
    failing_disk = nullptr;
    RunInFolder::TearDown();
  }

  using Files = std::map<std::filesystem::path, std::string>;

  Files files() const {
    Files all;
    for (const auto& path : {options.weights, options.state, options.log, options.curve}) {
      if (std::filesystem::exists(path)) all[path] = contents(path);
    }
    return all;
  }
  void restore(const Files& all) const {
    for (const auto& entry : std::filesystem::directory_iterator(folder)) std::filesystem::remove(entry);
    for (const auto& [path, text] : all) put(path, text);
  }
};

TEST_F(FailingDiskRun, AThousandFailuresLoseNothing) {
  constexpr uint64_t kUsualFailures = 1000;
  const uint64_t wanted = setting("SNUG_DISK_FAILURES", kUsualFailures);
  FailingDisk disk;
  failing_disk = &disk;
  options.seconds_between_saves = 0;
  run(options, {.seed = 1});
  Files of_another_run = files();
  of_another_run.erase(options.state);
  restore({});
  Trainer unbroken(plan, device);
  ASSERT_LT(run_training(unbroken, data, options).score.value_or(EpochScore{3}).epoch, 3);
  const Files expected = files();

  std::mt19937 random(0);
  for (uint64_t failures = 0, round = 0; failures < wanted; ++round) {
    const Files earlier = round % 2 == 0 ? of_another_run : Files();
    for (int64_t call = 0; failures < wanted; ++call, ++failures) {
      SCOPED_TRACE("round " + std::to_string(round) + ", call " + std::to_string(call));
      restore(earlier);
      disk = {call, round / 2 % 2 == 1, std::uniform_real_distribution<>()(random)};
      const std::string error = error_of<Error>([&] { run(options); });
      if (disk.calls <= call) {
        ASSERT_GT(call, 100);
        break;  // every call of the run has failed in its turn
      }
      ASSERT_TRUE(contains(error, "No space left on device"));
      for (const auto& [path, text] : earlier)
        ASSERT_TRUE(contents(path) == text || contents(path) == expected.at(path)) << path;
      if (std::filesystem::exists(options.weights)) Trainer(plan, device, {.weights = options.weights});

      disk = {};
      Trainer resumed(plan, device);
      run_training(resumed, data, options);
      ASSERT_EQ(weights_of(resumed), weights_of(unbroken));
      for (const auto& path : {options.weights, options.log, options.curve})
        ASSERT_EQ(contents(path), expected.at(path)) << path;
    }
    ASSERT_TRUE(failures < kUsualFailures || round >= 4) << "not every call has failed in each way";
  }
}

}  // namespace
}  // namespace snug::testing
