// The CPU's memory inside containers, and its threads.

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <thread>

#include "snug/runtime/cpu/host_memory.h"
#include "snug/runtime/cpu/parallel.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

using Files = std::map<std::string, std::string>;

template <typename Read>
auto read_from(Files files, const Read& read) {
  const std::filesystem::path root = temporary("root");
  files["proc/meminfo"] = "MemTotal:       1000 kB\nMemFree:         100 kB\nMemAvailable:    900 kB\n";
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  const auto result = read(root);
  std::filesystem::remove_all(root);
  return result;
}

cpu::HostMemory memory_with(const Files& files) { return read_from(files, cpu::host_memory); }

// The files are as the kernel's guides to the two versions describe them. Shared memory counts as "file" and as
// "cache", but is on neither list of file pages, and cannot be dropped.
TEST(HostMemory, APageCacheDoesNotFillAContainer) {
  const cpu::HostMemory second = memory_with(
      {{"proc/self/cgroup", "0::/pod/job\n"},
       {"sys/fs/cgroup/pod/job/memory.max", "max\n"},
       {"sys/fs/cgroup/pod/memory.max", "10000\n"},
       {"sys/fs/cgroup/pod/memory.current", "9900\n"},
       {"sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 8900\nshmem 500\ninactive_file 400\nactive_file 8000\n"}});
  EXPECT_EQ(second.total_bytes, 10000);
  EXPECT_EQ(second.free_bytes, 8500);
  // Docker mounts the container's own group as the root, and only the totals cover its descendants.
  for (const std::string controllers : {"memory", "cpu,memory,pids"}) {
    const cpu::HostMemory first =
        memory_with({{"proc/self/cgroup", "5:cpuset:/docker/1f\n4:" + controllers + ":/docker/1f\n0::/\n"},
                     {"sys/fs/cgroup/" + controllers + "/memory.limit_in_bytes", "10000\n"},
                     {"sys/fs/cgroup/" + controllers + "/memory.usage_in_bytes", "9900\n"},
                     {"sys/fs/cgroup/" + controllers + "/memory.stat",
                      "cache 0\ninactive_file 0\nactive_file 0\ntotal_cache 8900\ntotal_inactive_file 400\n"
                      "total_active_file 8000\n"}});
    EXPECT_EQ(first.free_bytes, 8500);
  }
  EXPECT_EQ(memory_with({}).free_bytes, 900_KiB);
}

TEST(HostCores, AContainersQuotaLimitsThem) {
  const auto second = [](const char* limit) {
    return read_from({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", limit}}, cpu::core_quota);
  };
  const auto first = [](const char* quota) {
    return read_from({{"proc/self/cgroup", "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f\n"},
                      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota},
                      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}},
                     cpu::core_quota);
  };
  EXPECT_EQ(second("150000 100000\n"), 2);
  EXPECT_EQ(second("max 100000\n"), INT64_MAX);
  EXPECT_EQ(first("50000\n"), 1);
  EXPECT_EQ(first("-1\n"), INT64_MAX);
}

class Threads : public ::testing::Test {
 protected:
  void TearDown() override { set_thread_count(0); }
};

TEST_F(Threads, EveryItemIsDoneOnceAlsoWhenLoopsNestOrFail) {
  for (const int threads : {1, 3, 2}) {
    set_thread_count(threads);
    for (int64_t items = 0; items < 100; ++items) {
      std::vector<int> done(items * 3);
      cpu::parallel_for(items, 2, [&](int64_t first, int64_t count) {
        cpu::parallel_for(count * 3, 1, [&](int64_t i, int64_t /*one*/) { ++done[first * 3 + i]; });
      });
      ASSERT_EQ(done, std::vector(items * 3, 1));
    }
    EXPECT_EQ(error_of([] { cpu::parallel_for(9, 1, [](int64_t, int64_t) { throw InputError("bad"); }); }), "bad");
  }
}

std::atomic<bool> helper_held = false;

// A signal handler that does not return stands for a core that the helper does not get.
TEST_F(Threads, ALoopDoesNotWaitForAHelperThatGetsNoCore) {
  set_thread_count(2);
  const pthread_t caller = pthread_self();
  std::atomic<pthread_t> helper = caller;
  cpu::parallel_for(2, 1, [&](int64_t, int64_t) {
    if (pthread_self() != caller) helper = pthread_self();
    while (helper == caller) std::this_thread::yield();
  });
  const auto earlier = std::signal(SIGUSR1, [](int) {
    for (helper_held = true; helper_held;) usleep(100);
  });
  pthread_kill(helper, SIGUSR1);
  while (!helper_held) std::this_thread::yield();
  int64_t done = 0;
  for (int loop = 0; loop < 10; ++loop) cpu::parallel_for(10, 1, [&](int64_t, int64_t count) { done += count; });
  helper_held = false;
  std::signal(SIGUSR1, earlier);
  EXPECT_EQ(done, 100);
}

}  // namespace
}  // namespace snug::testing
