#pragma once

#include <cstdlib>
#include <map>
#include <typeindex>

#include "snug/runtime/cuda/handles.h"

namespace snug::cuda {

class TuningCache;

/// It outlives the op and the plan that it was built for, so it must not refer to them.
using Kernel = std::function<void(const Call&)>;

/// A family of deterministic kernels for one op and its shapes.
class KernelSource {
 public:
  virtual ~KernelSource() = default;

  /// Names that `build` accepts in any process, the most promising first.
  virtual std::vector<std::string> candidates() = 0;
  /// Empty for another source's name, or a kernel that does not work here or needs more than this workspace.
  virtual Kernel build(const std::string& name, Bytes workspace) = 0;
  /// Whether to try it only when no earlier source had a kernel.
  virtual bool last_resort() const { return false; }
  virtual bool from_library() const { return false; }
};
using KernelSources = std::vector<std::unique_ptr<KernelSource>>;

struct SingleKernel {
  std::string name;
  Kernel kernel;  // empty if it does not work here
  Bytes workspace = 0;
  bool last_resort = false;
};
/// A family of one.
std::unique_ptr<KernelSource> source_of(SingleKernel single);

/// What kernels share: the stream, library handles, and the choices among rival kernels.
class Context {
 public:
  /// `after_trial` runs after each kernel that is tried, to measure and undo what it did to the device's memory.
  /// `architecture_limit` is DeviceOptions::architecture.
  Context(int device, int architecture_limit, TuningCache& cache, std::function<void()> after_trial);

  void set_after_trial(std::function<void()> after_trial) { after_trial_ = std::move(after_trial); }

  cudaStream_t stream() const { return stream_.get(); }
  int multiprocessors() const { return multiprocessors_; }
  /// As 10 * major + minor.
  int architecture() const { return architecture_; }
  /// Whether SNUG_OWN_KERNELS leaves out cuDNN and cuBLASLt, some of whose kernels crash NVIDIA's race checker.
  bool own_kernels_only() const { return own_kernels_only_; }

  /// The one `Library` of this context, made from it on first use.
  template <typename Library>
  Library& library() {
    std::shared_ptr<void>& known = libraries_[typeid(Library)];
    if (!known) known = std::make_shared<Library>(*this);
    return *static_cast<Library*>(known.get());
  }

  /// Runs the kernel chosen for `key`. With no choice in the cache it first times the candidates on the call's memory,
  /// so the call must not work in place unless its data is scratch.
  void run_tuned(const std::string& key, const Call& call, const std::function<KernelSources()>& sources);

 private:
  Kernel choose(const std::string& key, const Call& call, KernelSources sources);
  /// A kernel that is far from `to_beat` is timed only once.
  double time_kernel(const Kernel& kernel, const Call& call, double to_beat);

  TuningCache& cache_;
  std::function<void()> after_trial_;
  Stream stream_;
  int multiprocessors_ = 0;
  int architecture_ = 0;
  bool own_kernels_only_ = std::getenv("SNUG_OWN_KERNELS") != nullptr;

  std::map<std::type_index, std::shared_ptr<void>> libraries_;
  std::map<std::string, Kernel> kernels_;  // after the libraries, whose handles they use
};

}  // namespace snug::cuda
