#include "snug/runtime/exec/tuning_cache.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

namespace fs = std::filesystem;
using cuda::TuningCache;

// Does as a context does with a kernel that it has timed as `fastest`. Choices that start with "stale" do not build.
std::string choose(TuningCache& cache, const std::string& key, const std::string& fastest) {
  std::string adopted;
  const auto accept = [&](const std::string& choice) { return !(adopted = choice).starts_with("stale"); };
  return cache.adopt(key, accept) || !cache.publish(key, fastest, accept) ? adopted : fastest;
}

std::string choose_afresh(const std::string& key, const std::string& fastest, const std::string& setup = "card") {
  TuningCache cache(setup);
  return choose(cache, key, fastest);
}

std::string contents_of(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

class TuningCacheFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* value = std::getenv("SNUG_CACHE_DIR")) before_ = value;
    fs::create_directories(root);
    setenv("SNUG_CACHE_DIR", folder.c_str(), 1);
  }
  void TearDown() override {
    setenv("SNUG_CACHE_DIR", before_.c_str(), 1);
    fs::remove_all(root);
  }
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  const fs::path root = temporary("cache");
  const fs::path folder = root / "cache";

 private:
  std::string before_;
};

TEST_F(TuningCacheFiles, TheFirstPublishedChoiceWins) {
  TuningCache slower("card");
  std::string adopted;
  const auto accept = [&](const std::string& choice) { return !(adopted = choice).empty(); };
  EXPECT_FALSE(slower.adopt("a", accept));
  EXPECT_EQ(choose_afresh("a", "1"), "1");
  EXPECT_FALSE(slower.publish("a", "2", accept));
  EXPECT_EQ(adopted, "1");
  EXPECT_EQ(choose_afresh("a", "3"), "1");
  EXPECT_EQ(choose_afresh("b", "4"), "4");
  EXPECT_EQ(choose_afresh("a", "5", "another card"), "5");
}

TEST_F(TuningCacheFiles, ProcessesThatStartTogetherAgreeAndLoseNothing) {
  constexpr int kProcesses = 8;
  constexpr int kKeys = 200;
  const auto choose_all = [](const std::string& fastest) {
    TuningCache cache("card");
    std::string choices;
    for (int key = 0; key < kKeys; ++key) choices += choose(cache, std::to_string(key), fastest);
    return choices;
  };
  for (int key = 0; key < kKeys; key += 2) choose_afresh(std::to_string(key), "stale");

  std::array<int, 2> gate{};
  ASSERT_EQ(pipe(gate.data()), 0);
  std::vector<pid_t> children;
  for (int rank = 0; rank < kProcesses; ++rank) {
    if (children.emplace_back(fork()) != 0) continue;
    close(gate[1]);
    if (char byte = 0; read(gate[0], &byte, 1) != 0) _exit(1);
    std::ofstream(root / std::to_string(rank)) << choose_all(std::to_string(rank));
    _exit(0);
  }
  for (const int end : gate) close(end);
  for (const pid_t child : children) waitpid(child, nullptr, 0);

  const std::string later = choose_all("x");
  EXPECT_EQ(later.find('x'), std::string::npos);
  for (int rank = 0; rank < kProcesses; ++rank) EXPECT_EQ(contents_of(root / std::to_string(rank)), later);
  EXPECT_EQ(std::ssize(files()), kKeys + kKeys / 2);
}

TEST_F(TuningCacheFiles, AnyDamagedByteIsNoticed) {
  choose_afresh("a", "cublas 130000 1f 0");
  const fs::path path = files().at(0);
  const std::string whole = contents_of(path);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1;
    for (const std::string& text : {flipped, whole.substr(0, i)}) {
      std::ofstream(path) << text;
      EXPECT_FALSE(TuningCache("card").adopt("a", [](const std::string&) { return true; })) << text;
    }
  }
}

TEST_F(TuningCacheFiles, DamageAndStaleChoicesAreMeasuredAgainOnceAndDoNotPileUp) {
  for (int round = 0; round < 20; ++round) {
    const std::string fastest = std::to_string(round);
    EXPECT_EQ(choose_afresh("a", "stale"), "stale");
    EXPECT_EQ(choose_afresh("a", fastest), fastest);
    EXPECT_EQ(choose_afresh("a", "later"), fastest);
    for (const fs::path& path : files()) std::ofstream(path) << "damaged";
  }
  EXPECT_EQ(files().size(), 8U);
}

TEST_F(TuningCacheFiles, APipeInAFilesPlaceIsPassedOver) {
  choose_afresh("a", "1");
  const fs::path path = files().at(0);
  fs::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_EQ(choose_afresh("a", "2"), "2");
  EXPECT_EQ(choose_afresh("a", "3"), "2");
}

TEST_F(TuningCacheFiles, AFolderThatCannotBeWrittenStillGivesOneProcessOneChoice) {
  std::ofstream(folder) << "a file";
  TuningCache cache("card");
  EXPECT_EQ(choose(cache, "a", "1"), "1");
  EXPECT_EQ(choose(cache, "a", "2"), "1");
  cache.set("overhead", "3");
  EXPECT_EQ(cache.find("overhead"), "3");
}

TEST_F(TuningCacheFiles, TheLastFigureWinsButARunningProcessKeepsItsOwn) {
  TuningCache running("card");
  EXPECT_EQ(running.find("overhead"), "");
  TuningCache("card").set("overhead", "1");
  TuningCache("card").set("overhead", "2");
  EXPECT_EQ(running.find("overhead"), "");
  EXPECT_EQ(TuningCache("card").find("overhead"), "2");
}

}  // namespace
}  // namespace snug::testing
