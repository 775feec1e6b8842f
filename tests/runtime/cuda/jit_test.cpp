#include "snug/runtime/cuda/jit.h"

#include <array>
#include <cmath>
#include <fstream>

#include "snug/runtime/cuda/recording.h"
#include "snug/runtime/exec/tuning_cache.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRoundings = R"(
template <typename T> void round_to(float* out, float x) {
  const float2 pair = widen2<T>(narrow2<T>(x, -x));
  out[0] = widen(narrow<T>(x)), out[1] = pair.x, out[2] = -pair.y;
}
extern "C" __global__ void roundings(float* out, float x) {
  round_to<f16>(out, widen(narrow<float>(x)));
  round_to<bf16>(out + 3, x);
})";
constexpr const char* kEmptyKernel = R"(extern "C" __global__ void nothing() {})";

TEST(Compiler, ThePreludeCompilesForOldAndNewCards) {
  for (const int architecture : {75, 90})
    EXPECT_TRUE(cuda::compile_cubin(kRoundings, architecture).starts_with("\177ELF"));
}

TEST(Compiler, ACardNewerThanNvrtcGetsPtxInWhichOnlyFmafContracts) {
  const auto ptx = [](const std::string& sum) {
    return cuda::compile_cubin(R"(extern "C" __global__ void f(float* x) { x[0] = )" + sum + "; }", 990);
  };
  EXPECT_TRUE(contains(ptx("x[1] * x[2] + x[3]"), "mul.rn.f32"));
  EXPECT_TRUE(contains(ptx("fmaf(x[1], x[2], x[3])"), "fma.rn.f32"));
}

TEST(Compiler, ErrorsNameTheLineOrTheCard) {
  const std::string error = error_of<Error>([] { cuda::compile_cubin("\nint f() { return missing; }", 90); });
  EXPECT_TRUE(contains(error, "generated.cu(2)"));
  EXPECT_TRUE(contains(error, "\"missing\" is undefined"));
  EXPECT_TRUE(contains(error_of([] { cuda::compile_cubin(kEmptyKernel, 20); }), "as old as sm_20"));
}

class CubinFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const char* value = std::getenv("SNUG_CACHE_DIR")) before_ = value;
    setenv("SNUG_CACHE_DIR", folder.c_str(), 1);
  }
  void TearDown() override {
    setenv("SNUG_CACHE_DIR", before_.c_str(), 1);
    fs::remove_all(folder);
  }
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder / "kernels"), {}}; }

  const fs::path folder = temporary("cubins");
  const std::string cubin = cuda::compile_cubin(kEmptyKernel, 90);

 private:
  std::string before_;
};

TEST_F(CubinFiles, EachSourceAndCardIsCompiledOnce) {
  EXPECT_EQ(cuda::cached_cubin(kEmptyKernel, 90), cubin);
  const fs::path path = files().at(0);
  fs::create_hard_link(path, folder / "first");
  EXPECT_EQ(cuda::cached_cubin(kEmptyKernel, 90), cubin);
  EXPECT_TRUE(fs::equivalent(path, folder / "first"));
  EXPECT_NE(cuda::cached_cubin(kEmptyKernel, 75), cubin);
  EXPECT_NE(cuda::cached_cubin(kRoundings, 90), cubin);
  EXPECT_EQ(files().size(), 3U);
}

TEST_F(CubinFiles, DamageOrAnotherKernelsFileIsReplaced) {
  cuda::cached_cubin(kRoundings, 90);
  fs::rename(files().at(0), folder / "other");
  cuda::cached_cubin(kEmptyKernel, 90);
  const fs::path path = files().at(0);
  const auto size = fs::file_size(path);

  std::fstream(path).seekp(100) << "damage";
  EXPECT_EQ(cuda::cached_cubin(kEmptyKernel, 90), cubin);
  fs::resize_file(path, size / 2);
  EXPECT_EQ(cuda::cached_cubin(kEmptyKernel, 90), cubin);
  fs::rename(folder / "other", path);
  EXPECT_EQ(cuda::cached_cubin(kEmptyKernel, 90), cubin);
  EXPECT_EQ(fs::file_size(path), size);
}

TEST_F(CubinFiles, AFolderThatCannotBeWrittenCostsOnlyTime) {
  std::ofstream(folder) << "a file";
  EXPECT_EQ(cuda::cached_cubin(kEmptyKernel, 90), cubin);
}

TEST(Jit, CudaRoundsToTheNearestInARecordedLaunch) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  cuda::TuningCache cache("test");
  cuda::Context context(0, 75, cache, [] {});
  cuda::Jit& jit = context.library<cuda::Jit>();
  jit.prepare(std::vector<std::string>{kRoundings, kEmptyKernel, kRoundings});
  const Allocation memory = cuda::allocate_pinned(6 * sizeof(float));
  auto* out = reinterpret_cast<float*>(memory.get());
  // A number, and what FP16 and BF16 make of it.
  for (auto [x, half, brain] : std::vector<std::array<float, 3>>{
           {2049, 2048, 2048}, {2051, 2052, 2048}, {259, 259, 260}, {65536, INFINITY, 65536}, {NAN, NAN, NAN}}) {
    std::array<void*, 2> arguments{static_cast<void*>(&out), &x};
    cuda::record_graph(context.stream(), [&] { jit.launch(kRoundings, "roundings", 1, 1, arguments, 60'000); })();
    cuda::check(cudaStreamSynchronize(context.stream()), "finish");
    for (int i = 0; i < 6; ++i) EXPECT_TRUE(std::isnan(x) ? std::isnan(out[i]) : out[i] == (i < 3 ? half : brain)) << x;
  }
  EXPECT_TRUE(contains(error_of<Error>([&] { jit.launch(kEmptyKernel, "absent", 1, 1, {}); }), "find absent"));
}

}  // namespace
}  // namespace snug::testing
