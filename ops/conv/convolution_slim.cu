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

int run_slim(Context& context, const slim::Spec& spec, const Call& call, const slim::EndingData& ending) {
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
  return a.slices * spec.rows();
}

std::unique_ptr<KernelSource> slim_convolution(Context& context, const Convolution& op, DType dtype) {
  const std::optional<slim::Spec> spec = slim::spec_for(op, dtype, context.architecture());
  if (!spec) return source_of({.name = "slim"});
  const auto kernel = [&context, spec = *spec](const Call& call) { run_slim(context, spec, call); };
  return source_of({"slim", kernel, slim::slice_bytes(*spec)});
}

}  // namespace snug::cuda
