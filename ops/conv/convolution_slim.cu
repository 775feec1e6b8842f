#include <array>

#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/conv/slim/launches.h"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/runtime/cuda/jit.h"

namespace snug::cuda {
namespace {

namespace slim = mma::slim;

template <typename T>
struct StoreWeights {
  Two<T>* pairs;
  __device__ void operator()(int pair, float low, float high) const { pairs[pair] = round_two<T>(low, high); }
};

struct SlimKernel {
  Context& context;
  slim::Spec spec;
  std::string source = slim::source_of(spec);

  void operator()(const Call& call) const {
    Jit& jit = context.library<Jit>();
    const int resident = jit.resident_blocks(source, slim::kKernelName, spec.threads(), spec.shared_bytes());
    slim::Arguments a = slim::arguments_for(spec, call, resident * context.multiprocessors());
    std::array<void*, 1> arguments{&a};
    jit.launch(source, slim::kKernelName, dim3(a.slices * spec.bands()), dim3(spec.threads()), arguments,
               spec.shared_bytes());
    if (!spec.sums_filters) return;
    with_half(call.outputs[0].dtype, [&]<typename T>(Tag<T>) {
      launch_totals(context, reinterpret_cast<const float2*>(a.parts), a.slices * spec.rows(), spec.weights() / 2,
                    StoreWeights<T>{call.outputs[0].as<Two<T>>()});
    });
  }
};

class SlimSource final : public KernelSource {
 public:
  SlimSource(Context& context, const std::optional<slim::Spec>& spec) : context_(context), spec_(spec) {}

  std::vector<std::string> candidates() override { return {"slim"}; }
  Kernel build(const std::string& name, Bytes workspace) override {
    return name == "slim" && spec_ && slim::slice_bytes(*spec_) <= workspace ? SlimKernel{context_, *spec_} : Kernel();
  }

 private:
  Context& context_;
  std::optional<slim::Spec> spec_;
};

}  // namespace

std::unique_ptr<KernelSource> slim_convolution(Context& context, const Convolution& op, DType dtype) {
  return std::make_unique<SlimSource>(context, slim::spec_for(op, dtype, context.architecture()));
}

}  // namespace snug::cuda
