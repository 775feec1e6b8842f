#include "snug/runtime/cuda/compiler.h"

#include <fmt/ranges.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "snug/runtime/cuda/handles.h"
#include "snug/runtime/exec/tuning_cache.h"
#include "snug/runtime/shared_library.h"

#define SNUG_NVRTC(function) nvrtc().library.find<decltype(function)>(#function)

namespace snug::cuda {
namespace {

constexpr std::array kNvrtcOptions{"--fmad=false", "-std=c++17", "-default-device"};

constexpr const char* kPrelude = R"(
struct f16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

__forceinline__ float widen(float value) { return value; }
__forceinline__ float widen(bf16 value) { return __uint_as_float(static_cast<unsigned>(value.bits) << 16); }
__forceinline__ float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

template <typename T> T narrow(float value);
template <> __forceinline__ float narrow<float>(float value) { return value; }
template <> __forceinline__ f16 narrow<f16>(float value) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  return result;
}
template <> __forceinline__ bf16 narrow<bf16>(float value) {
  bf16 result;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
  const unsigned bits = __float_as_uint(value);
  result.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  return result;
}

template <typename T> float2 widen2(unsigned pair);
template <> __forceinline__ float2 widen2<bf16>(unsigned pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}
template <> __forceinline__ float2 widen2<f16>(unsigned pair) {
  float2 wide;
  asm("{.reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
      : "=f"(wide.x), "=f"(wide.y) : "r"(pair));
  return wide;
}

template <typename T> __forceinline__ unsigned narrow2(float low, float high) {
  return narrow<T>(low).bits | static_cast<unsigned>(narrow<T>(high).bits) << 16;
}
#if __CUDA_ARCH__ >= 800
template <> __forceinline__ unsigned narrow2<f16>(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
template <> __forceinline__ unsigned narrow2<bf16>(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif
#line 1
)";

SharedLibrary open_nvrtc() {
  try {
    return SharedLibrary(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000));
  } catch (const Error& error) {
    reject(
        "a GPU needs NVRTC, the CUDA {} toolkit's run-time compiler. Install it, or add its folder to "
        "LD_LIBRARY_PATH ({})",
        CUDART_VERSION / 1000, error.what());
  }
}

struct Nvrtc {
  Nvrtc() {
    int major = 0;
    int minor = 0;
    library.find<decltype(nvrtcVersion)>("nvrtcVersion")(&major, &minor);
    version = fmt::format("{}.{}", major, minor);
    // NVRTC opens this itself, but does not look along the program's run path.
    dlopen(("libnvrtc-builtins.so." + version).c_str(), RTLD_LAZY);
  }

  SharedLibrary library = open_nvrtc();
  std::string version;
};

const Nvrtc& nvrtc() {
  static const Nvrtc opened;
  return opened;
}

void check_nvrtc(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail("NVRTC failed: {}", SNUG_NVRTC(nvrtcGetErrorString)(status));
}

// The newest that NVRTC knows and the card runs.
int nearest_architecture(int architecture) {
  int count = 0;
  check_nvrtc(SNUG_NVRTC(nvrtcGetNumSupportedArchs)(&count));
  std::vector<int> known(count);
  check_nvrtc(SNUG_NVRTC(nvrtcGetSupportedArchs)(known.data()));
  std::erase_if(known, [&](int other) { return other > architecture; });
  if (known.empty()) reject("NVRTC {} cannot compile for a card as old as sm_{}", nvrtc_version(), architecture);
  return std::ranges::max(known);
}

std::string read_product(nvrtcProgram program, decltype(nvrtcGetPTXSize)* get_size, decltype(nvrtcGetPTX)* get) {
  size_t size = 0;
  check_nvrtc(get_size(program, &size));
  std::string bytes(size, 0);
  check_nvrtc(get(program, bytes.data()));
  return bytes;
}

}  // namespace

std::string nvrtc_version() { return nvrtc().version; }

std::string compile_cubin(const std::string& source, int architecture) {
  const int nearest = nearest_architecture(architecture);
  // The letter allows the instructions that only Hopper has.
  const std::string target =
      fmt::format("-arch={}_{}{}", nearest == architecture ? "sm" : "compute", nearest, architecture == 90 ? "a" : "");
  std::vector<const char*> options(kNvrtcOptions.begin(), kNvrtcOptions.end());
  options.push_back(target.c_str());

  nvrtcProgram program = nullptr;
  const std::string text = kPrelude + source;
  check_nvrtc(SNUG_NVRTC(nvrtcCreateProgram)(&program, text.c_str(), "generated.cu", 0, nullptr, nullptr));
  const Owned<nvrtcProgram*, nvrtcResult> owner(&program, SNUG_NVRTC(nvrtcDestroyProgram));
  if (SNUG_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    const std::string log = read_product(program, SNUG_NVRTC(nvrtcGetProgramLogSize), SNUG_NVRTC(nvrtcGetProgramLog));
    fail("NVRTC failed to compile a kernel:\n{}", log.c_str());
  }
  return nearest == architecture ? read_product(program, SNUG_NVRTC(nvrtcGetCUBINSize), SNUG_NVRTC(nvrtcGetCUBIN))
                                 : read_product(program, SNUG_NVRTC(nvrtcGetPTXSize), SNUG_NVRTC(nvrtcGetPTX));
}

std::string cached_cubin(const std::string& source, int architecture) {
  // A file holds its whole key, so sources whose hashes collide are still told apart.
  const std::string key = fmt::format("{}{}{}", fmt::join(kNvrtcOptions, " "), kPrelude, source);
  TuningCache cache(fmt::format("sm_{} nvrtc {}", architecture, nvrtc_version()), "kernels");
  std::string cubin = cache.find(key);
  if (cubin.empty()) cache.set(key, cubin = compile_cubin(source, architecture));
  return cubin;
}

}  // namespace snug::cuda
