#include <fmt/format.h>

#include "snug/ops/attention/attention_cudnn.h"
#include "snug/ops/attention/attention_sources.h"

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

// The choice follows from the form and the card alone, and is never timed, because cuDNN draws another dropout than our
// kernels do: the two directions must agree on it.
void run(const AttentionForm& form, bool backward, const Call& call, cuda::Context& context) {
  const DType dtype = call.inputs[0].dtype;
  if (suits_hopper(form, dtype, context.architecture())) return cuda::hopper_attention(context, form, call);
  if (!context.own_kernels_only() &&
      trusts_cudnn(form, dtype, backward, context.architecture(), static_cast<int>(cudnnGetVersion()))) {
    auto& compiled = context.library<CudnnAttentions>();
    const cuda::EngineRun& engine = compiled.find(form, dtype, backward);
    if (engine && (form.dropout == 0 || compiled.find(form, dtype, !backward))) {
      return cuda::cudnn_attention(context, form, call, engine);
    }
  }
  cuda::plain_attention(context, form, call);
}

}  // namespace

void Attention::run_cuda(const Call& call, cuda::Context& context) const { run(form, false, call, context); }

void AttentionGradient::run_cuda(const Call& call, cuda::Context& context) const { run(form, true, call, context); }

void AttentionBiasGradient::run_cuda(const Call& call, cuda::Context& context) const { run(form, true, call, context); }

}  // namespace snug
