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

}  // namespace

int SlimKernel::run(const Call& call, Context& context, const slim::EndingData& ending) const {
  Jit& jit = context.library<Jit>();
  const int resident = jit.resident_blocks(source_, slim::kKernelName, spec_.threads(), spec_.shared_bytes());
  slim::Arguments a = slim::arguments_for(spec_, call, resident * context.multiprocessors());
  a.ending = ending;
  std::array<void*, 1> arguments{&a};
  jit.launch(source_, slim::kKernelName, dim3(a.slices * spec_.bands()), dim3(spec_.threads()), arguments,
             spec_.shared_bytes());

  const auto add_up_parts = [&](const auto& store) {
    launch_totals(context, reinterpret_cast<const float2*>(a.parts), a.slices * spec_.rows(), spec_.part_size() / 2,
                  store);
  };
  const Tensor& sums = call.outputs[0];
  if (spec_.ending.gated) add_up_parts(StoreSums{sums.as<float2>()});
  if (spec_.sums_filters)
    with_half(sums.dtype, [&]<typename T>(Tag<T>) { add_up_parts(StoreWeights<T>{sums.as<Two<T>>()}); });
  return a.slices * spec_.rows();
}

std::unique_ptr<KernelSource> slim_convolution(Context& context, const Convolution& op, DType dtype) {
  const std::optional<slim::Spec> spec = slim::spec_for(op, dtype, context.architecture());
  if (!spec) return source_of({.name = "slim"});
  const auto kernel = [&context, slim = SlimKernel(*spec)](const Call& call) { slim.run(call, context); };
  return source_of({"slim", kernel, slim::slice_bytes(*spec)});
}

}  // namespace snug::cuda
