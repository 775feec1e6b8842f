#include "snug/runtime/cuda/jit.h"

#include <cuda.h>

#include <set>

#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/shared_library.h"

// The runtime loads cubins only from CUDA 12.8 on, so the driver is asked.
namespace snug::cuda {
namespace {

struct ModuleCalls {
  SharedLibrary library{"libcuda.so.1"};
  decltype(cuGetErrorString)* describe = library.find<decltype(cuGetErrorString)>("cuGetErrorString");
  decltype(cuModuleLoadData)* load = library.find<decltype(cuModuleLoadData)>("cuModuleLoadData");
  decltype(cuModuleUnload)* unload = library.find<decltype(cuModuleUnload)>("cuModuleUnload");
  decltype(cuModuleGetFunction)* find = library.find<decltype(cuModuleGetFunction)>("cuModuleGetFunction");
  decltype(cuFuncSetAttribute)* set_attribute = library.find<decltype(cuFuncSetAttribute)>("cuFuncSetAttribute");
  decltype(cuOccupancyMaxActiveBlocksPerMultiprocessor)* occupancy =
      library.find<decltype(cuOccupancyMaxActiveBlocksPerMultiprocessor)>(
          "cuOccupancyMaxActiveBlocksPerMultiprocessor");
  decltype(cuLaunchKernel)* launch = library.find<decltype(cuLaunchKernel)>("cuLaunchKernel");
};

const ModuleCalls& module_calls() {
  static const ModuleCalls loaded;
  return loaded;
}

void check_module_call(CUresult status, const char* what, const char* kernel) {
  if (status == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  module_calls().describe(status, &reason);
  fail("CUDA failed to {} {}: {}", what, kernel, reason ? reason : "unknown error");
}

}  // namespace

Jit::Jit(Context& context) : stream_(context.stream()) {
  int card = 0;
  int major = 0;
  int minor = 0;
  check(cudaGetDevice(&card), "name the card");
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, card), "describe the card");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, card), "describe the card");
  architecture_ = 10 * major + minor;
}

void Jit::prepare(std::span<const std::string> sources) {
  std::vector<const std::string*> missing;
  std::set<std::string_view> seen;
  for (const std::string& source : sources) {
    if (!modules_.contains(source) && seen.insert(source).second) missing.push_back(&source);
  }
  std::vector<std::string> cubins(missing.size());
  cpu::parallel_for(std::ssize(missing), 1,
                    [&](int64_t i, int64_t /*count*/) { cubins[i] = cached_cubin(*missing[i], architecture_); });
  for (size_t i = 0; i < missing.size(); ++i) {
    CUmodule module = nullptr;
    check_module_call(module_calls().load(&module, cubins[i].data()), "load", "a generated kernel");
    modules_[*missing[i]].reset(module, module_calls().unload);
  }
}

CUfunction Jit::find(const std::string& source, const char* kernel, int shared_bytes) {
  auto module = modules_.find(source);
  if (module == modules_.end()) {
    prepare({&source, 1});
    module = modules_.find(source);
  }
  CUfunction function = nullptr;
  check_module_call(module_calls().find(&function, static_cast<CUmodule>(module->second.get()), kernel), "find",
                    kernel);
  if (shared_bytes > 0) {
    check_module_call(
        module_calls().set_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes),
        "give shared memory to", kernel);
  }
  return function;
}

int Jit::resident_blocks(const std::string& source, const char* kernel, int threads, int shared_bytes) {
  int blocks = 1;
  check_module_call(module_calls().occupancy(&blocks, find(source, kernel, shared_bytes), threads, shared_bytes),
                    "size a launch of", kernel);
  return blocks;
}

void Jit::launch(const std::string& source, const char* kernel, dim3 blocks, dim3 threads, std::span<void*> arguments,
                 int shared_bytes) {
  CUfunction function = find(source, kernel, shared_bytes);
  check_module_call(module_calls().launch(function, blocks.x, blocks.y, blocks.z, threads.x, threads.y, threads.z,
                                          shared_bytes, stream_, arguments.data(), nullptr),
                    "launch", kernel);
}

}  // namespace snug::cuda
