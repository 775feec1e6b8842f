#include "snug/runtime/cuda/context.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "snug/runtime/exec/tuning_cache.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/gpu_profiles.h"

namespace snug::cuda {
namespace {

class SingleSource final : public KernelSource {
 public:
  explicit SingleSource(SingleKernel single) : single_(std::move(single)) {}

  std::vector<std::string> candidates() override { return {single_.name}; }
  Kernel build(const std::string& name, Bytes workspace) override {
    return name == single_.name && workspace >= single_.workspace ? single_.kernel : Kernel();
  }
  bool last_resort() const override { return single_.last_resort; }

 private:
  SingleKernel single_;
};

}  // namespace

std::unique_ptr<KernelSource> source_of(SingleKernel single) {
  return std::make_unique<SingleSource>(std::move(single));
}

Context::Context(int device, int architecture_limit, TuningCache& cache, std::function<void()> after_trial)
    : cache_(cache), after_trial_(std::move(after_trial)), stream_(make_stream()) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "describe the card");
    return value;
  };
  multiprocessors_ = attribute(cudaDevAttrMultiProcessorCount);
  architecture_ = 10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  architecture_ = usable_architecture(architecture_, architecture_limit);
}

void Context::run_tuned(const std::string& key, const Call& call, const std::function<KernelSources()>& sources) {
  const std::string full_key =
      fmt::format("{} workspace {}{}", key, call.workspace.size(), own_kernels_only_ ? " own" : "");
  Kernel& kernel = kernels_[full_key];
  if (!kernel) kernel = choose(full_key, call, sources());
  kernel(call);
}

Kernel Context::choose(const std::string& key, const Call& call, KernelSources sources) {
  if (own_kernels_only_) std::erase_if(sources, [](const auto& source) { return source->from_library(); });
  const Bytes workspace = std::ssize(call.workspace);
  Kernel cached;
  const auto builds = [&](const std::string& name) {
    for (const auto& source : sources) {
      cached = source->build(name, workspace);
      if (cached) return true;
    }
    return false;
  };
  if (cache_.adopt(key, builds)) return cached;

  constexpr int kTrialsPerSource = 16;

  Kernel best;
  std::string best_name;
  double best_seconds = INFINITY;
  for (const auto& source : sources) {
    if (best && source->last_resort()) break;
    int trials = 0;
    for (const std::string& name : source->candidates()) {
      Kernel kernel = source->build(name, workspace);
      if (!kernel) continue;
      const double seconds = time_kernel(kernel, call, source->last_resort() ? 0 : best_seconds);
      after_trial_();
      if (seconds < best_seconds) {
        best = std::move(kernel);
        best_seconds = seconds;
        best_name = name;
      }
      if (++trials == kTrialsPerSource) break;
    }
  }
  if (!best) fail("no kernel runs {}", key);
  return cache_.publish(key, best_name, builds) ? best : cached;
}

double Context::time_kernel(const Kernel& kernel, const Call& call, double to_beat) {
  constexpr int kRepeats = 4;
  const Event start = make_event(true);
  const Event end = make_event(true);
  const auto time_runs = [&](int runs) {
    check(cudaEventRecord(start.get(), stream()), "start a timer");
    for (int i = 0; i < runs; ++i) kernel(call);
    check(cudaEventRecord(end.get(), stream()), "stop a timer");
    return seconds_between(start, end) / runs;
  };
  try {
    kernel(call);  // loads it
  } catch (const Error&) {
    return INFINITY;  // libraries offer some kernels that they then refuse to launch
  }
  const double once = time_runs(1);
  return once > 2 * to_beat ? once : std::min(time_runs(kRepeats), time_runs(kRepeats));
}

}  // namespace snug::cuda
