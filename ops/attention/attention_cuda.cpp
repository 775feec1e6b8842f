#include <fmt/format.h>

#include "snug/ops/attention/attention_cudnn.h"
#include "snug/ops/attention/attention_sources.h"
#include "snug/ops/attention/mma/launches.h"
#include "snug/runtime/cuda/jit.h"

namespace snug {
namespace {

// The context's compiled engines. An empty one is a form that cuDNN refused.
class CudnnAttentions {
 public:
  explicit CudnnAttentions(cuda::Context& context) : context_(context) {}

  const cuda::EngineRun& find(const AttentionForm& f, DType dtype, bool backward) {
    // Layers that differ only in their dropout's key share an engine.
    const std::string key =
        fmt::format("{} {} {} {} {} {} {} {} {} {} {}", backward, to_string(dtype), f.samples, f.heads, f.queries,
                    f.keys, f.head_size, f.masked, f.causal, f.dropout, f.packed);
    const auto [entry, fresh] = engines_.try_emplace(key);
    if (fresh) entry->second = cuda::compile_attention(context_, f, dtype, backward);
    return entry->second;
  }

 private:
  cuda::Context& context_;
  std::map<std::string, cuda::EngineRun> engines_;
};

AttentionKernel kernel_for(const AttentionOp& op, DType dtype, const cuda::Context& context, bool with_cudnn) {
  std::optional<int> version;
  if (with_cudnn && !context.own_kernels_only()) version = static_cast<int>(cudnnGetVersion());
  return attention_kernel(op.form, dtype, op.pass != AttentionPass::forward, context.architecture(), version);
}

}  // namespace

std::vector<std::string> AttentionOp::cuda_sources(const Call& call, cuda::Context& context) const {
  const DType dtype = call.inputs[0].dtype;
  if (kernel_for(*this, dtype, context, true) != AttentionKernel::mma) return {};
  std::vector<std::string> sources;
  for (const mma::Spec& spec : mma::specs_for(form, pass, dtype, context.architecture()))
    sources.push_back(mma::source_of(spec));
  return sources;
}

void AttentionOp::run_cuda(const Call& call, cuda::Context& context) const {
  const DType dtype = call.inputs[0].dtype;
  AttentionKernel kernel = kernel_for(*this, dtype, context, true);
  if (kernel == AttentionKernel::cudnn) {
    const bool backward = pass != AttentionPass::forward;
    auto& compiled = context.library<CudnnAttentions>();
    const cuda::EngineRun& engine = compiled.find(form, dtype, backward);
    if (engine && (form.dropout == 0 || compiled.find(form, dtype, !backward)))
      return cuda::cudnn_attention(context, form, call, engine);
    kernel = kernel_for(*this, dtype, context, false);
  }
  if (kernel == AttentionKernel::hopper) return cuda::hopper_attention(context, form, call);
  if (kernel == AttentionKernel::plain) return cuda::plain_attention(context, form, call);
  for (const mma::Spec& spec : mma::specs_for(form, pass, dtype, context.architecture())) {
    mma::Launch launch = mma::launch_for(spec, form, call);
    std::array<void*, 1> arguments{&launch.arguments};
    context.library<cuda::Jit>().launch(mma::source_of(spec), mma::kKernelName, dim3(launch.blocks),
                                        dim3(spec.threads()), arguments, spec.shared_bytes());
  }
}

}  // namespace snug
