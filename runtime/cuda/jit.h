#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "snug/runtime/cuda/compiler.h"
#include "snug/runtime/cuda/context.h"

namespace snug::cuda {

/// Kernels that are compiled at run time, as `context.library<Jit>()`. `compile_cubin` says what a source may hold.
class Jit {
 public:
  explicit Jit(Context& context);

  /// Loads these sources, and compiles on all cores those that the cache lacks.
  void prepare(std::span<const std::string> sources);
  /// Queues an `extern "C"` kernel on the context's stream. `arguments` point to its arguments.
  void launch(const std::string& source, const char* kernel, dim3 blocks, dim3 threads, std::span<void*> arguments,
              int shared_bytes = 0);
  /// How many of its blocks a multiprocessor runs at once.
  int resident_blocks(const std::string& source, const char* kernel, int threads, int shared_bytes = 0);

 private:
  CUfunc_st* find(const std::string& source, const char* kernel, int shared_bytes);

  cudaStream_t stream_;
  int architecture_ = 0;  // the card's own, whatever limit the context has
  std::unordered_map<std::string, std::shared_ptr<void>> modules_;
};

}  // namespace snug::cuda
