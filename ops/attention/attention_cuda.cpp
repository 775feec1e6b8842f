#include <array>

#include "snug/ops/attention/mma/launches.h"
#include "snug/runtime/cuda/jit.h"

namespace snug {

std::vector<std::string> AttentionOp::cuda_sources(const Call& call, cuda::Context& context) const {
  const DType dtype = call.inputs[0].dtype;
  if (!mma::obstacle(form, dtype, context.architecture()).empty()) return {};
  std::vector<std::string> sources;
  for (const mma::Spec& spec : mma::specs_for(form, pass, dtype, context.architecture()))
    sources.push_back(mma::source_of(spec));
  return sources;
}

void AttentionOp::run_cuda(const Call& call, cuda::Context& context) const {
  const DType dtype = call.inputs[0].dtype;
  if (!mma::obstacle(form, dtype, context.architecture()).empty()) return cuda::plain_attention(context, form, call);
  for (const mma::Spec& spec : mma::specs_for(form, pass, dtype, context.architecture())) {
    mma::Launch launch = mma::launch_for(spec, form, call);
    for (size_t i = 0; i < launch.tensors.size(); ++i) {
      if (launch.tensors[i].data) launch.arguments.maps[i] = mma::tensor_map(launch.tensors[i]);
    }
    std::array<void*, 1> arguments{&launch.arguments};
    context.library<cuda::Jit>().launch(mma::source_of(spec), mma::kKernelName, dim3(launch.blocks),
                                        dim3(spec.threads()), arguments, spec.shared_bytes());
  }
}

}  // namespace snug
