#include <array>

#include "snug/ops/conv/convolution_sources.h"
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

struct StoreSums {
  float2* pairs;
  __device__ void operator()(int pair, float low, float high) const { pairs[pair] = {low, high}; }
};

class SlimSource final : public KernelSource {
 public:
  SlimSource(Context& context, const std::optional<slim::Spec>& spec) : context_(context), spec_(spec) {}

  std::vector<std::string> candidates() override { return {"slim"}; }
  Kernel build(const std::string& name, Bytes workspace) override {
    if (name != "slim" || !spec_ || slim::slice_bytes(*spec_) > workspace) return {};
    return [&context = context_, spec = *spec_](const Call& call) { run_slim(context, spec, call); };
  }

 private:
  Context& context_;
  std::optional<slim::Spec> spec_;
};

}  // namespace

void run_slim(Context& context, const slim::Spec& spec, const Call& call, const slim::EndingData& ending) {
  const std::string source = slim::source_of(spec);
  Jit& jit = context.library<Jit>();
  const int resident = jit.resident_blocks(source, slim::kKernelName, spec.threads(), spec.shared_bytes());
  slim::Arguments a = slim::arguments_for(spec, call, resident * context.multiprocessors());
  a.ending = ending;
  std::array<void*, 1> arguments{&a};
  jit.launch(source, slim::kKernelName, dim3(a.slices * spec.bands()), dim3(spec.threads()), arguments,
             spec.shared_bytes());

  const auto add_up_parts = [&](const auto& store) {
    launch_totals(context, reinterpret_cast<const float2*>(a.parts), a.slices * spec.rows(), spec.part_size() / 2,
                  store);
  };
  const Tensor& sums = call.outputs[0];
  if (spec.ending.gated) add_up_parts(StoreSums{sums.as<float2>()});
  if (spec.sums_filters)
    with_half(sums.dtype, [&]<typename T>(Tag<T>) { add_up_parts(StoreWeights<T>{sums.as<Two<T>>()}); });
}

std::unique_ptr<KernelSource> slim_convolution(Context& context, const Convolution& op, DType dtype) {
  return std::make_unique<SlimSource>(context, slim::spec_for(op, dtype, context.architecture()));
}

}  // namespace snug::cuda
