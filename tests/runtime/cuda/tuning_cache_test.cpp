#include "snug/runtime/cuda/tuning_cache.h"

#include <fstream>

#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

class TuningCacheFile : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* folder = std::getenv("SNUG_CACHE_DIR")) before_ = folder;
    std::filesystem::remove_all(folder());
    setenv("SNUG_CACHE_DIR", folder().c_str(), 1);
  }
  void TearDown() override {
    setenv("SNUG_CACHE_DIR", before_.c_str(), 1);
    std::filesystem::remove_all(folder());
  }
  static std::filesystem::path folder() { return ::testing::TempDir() + "snug-cache-" + std::to_string(getpid()); }

 private:
  std::string before_;
};

TEST_F(TuningCacheFile, KeepsWhatTwoUsersSave) {
  cuda::TuningCache first("card");
  cuda::TuningCache second("card");
  first.set("a", "1");
  second.set("b", "2");
  first.save();
  second.save();
  EXPECT_EQ(cuda::TuningCache("card").find("a"), "1");
  EXPECT_EQ(cuda::TuningCache("card").find("b"), "2");
  EXPECT_EQ(cuda::TuningCache("another card").find("a"), std::nullopt);
}

TEST_F(TuningCacheFile, ReplacesADamagedFile) {
  std::filesystem::create_directories(folder());
  std::ofstream(folder() / "card.json") << "{\"a\": [";
  cuda::TuningCache cache("card");
  EXPECT_EQ(cache.find("a"), std::nullopt);
  cache.set("a", "1");
  cache.save();
  EXPECT_EQ(cuda::TuningCache("card").find("a"), "1");
}

}  // namespace
}  // namespace snug::testing
