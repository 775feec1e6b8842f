#pragma once

#include <string>
#include <vector>

#include "snug/ops/attention/attention_form.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

enum class AttentionPass : uint8_t { forward, gradient, bias_gradient };

/// What the three ops share.
class AttentionOp : public Op {
 public:
  AttentionOp(const AttentionForm& form, AttentionPass pass) : form(form), pass(pass) {}

  double flops() const override;
  Bytes workspace(Types inputs, const DeviceProfile& device) const override;
  Efficiency efficiency(Types inputs, const DeviceProfile& device) const override;
#ifdef SNUG_WITH_CUDA
  std::vector<std::string> cuda_sources(const Call& call, cuda::Context& context) const override;
  void run_cuda(const Call& call, cuda::Context& context) const override;
#endif

  const AttentionForm form;
  const AttentionPass pass;
};

/// (q, k, v or all three packed, [mask], [segments], [bias], [piece]) -> (y, each query's log-sum-exp, [peaks]).
/// A sample's sequences lie end to end along the tokens' axis. The mask and the bias are FP32.
class Attention final : public AttentionOp {
 public:
  explicit Attention(const AttentionForm& form) : AttentionOp(form, AttentionPass::forward) {}

  std::string_view name() const override { return "attention"; }
  std::vector<TensorType> infer(Types inputs) const override;
  void gradient(Backprop& step) const override;
  std::vector<double> numbers() const override { return {form.scale}; }
  void run_cpu(const Call& call) const override;
};

/// (Attention's inputs, its outputs, dy) -> the operands' gradients. It computes the weights again.
class AttentionGradient final : public AttentionOp {
 public:
  explicit AttentionGradient(const AttentionForm& form) : AttentionOp(form, AttentionPass::gradient) {}

  std::string_view name() const override { return "attention_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  void run_cpu(const Call& call) const override;
};

BiasTiling bias_tiling(const AttentionForm& form);

/// (AttentionGradient's inputs) -> FP32 [slices, the bias's heads of all sequences, rows, columns], as in BiasTiling.
class AttentionBiasGradient final : public AttentionOp {
 public:
  explicit AttentionBiasGradient(const AttentionForm& form) : AttentionOp(form, AttentionPass::bias_gradient) {}

  std::string_view name() const override { return "attention_bias_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  void run_cpu(const Call& call) const override;
};

/// For a call of any of these ops. That for the bias's gradient has no `dq`, `dk` or `dv`.
AttentionData attention_data(const AttentionForm& form, const Call& call);

struct AttentionOptions;
/// `attention` for passes. The last two are as in AttentionForm.
Value emit_attention(Value queries, Value keys, Value values, const AttentionOptions& options, const std::string& scope,
                     uint64_t dropout_key, const WrittenAttention& written);

/// What a GPU's gradient kernels keep in the workspace for each query of each head.
inline constexpr Bytes kAttentionRowBytes = 16;

/// The widest heads that tensor cores take.
inline constexpr int64_t kWidestHead = 256;

#ifdef SNUG_WITH_CUDA
namespace cuda {
/// Any type, size and card, without tensor cores.
void plain_attention(Context& context, const AttentionForm& form, const Call& call);
}  // namespace cuda
#endif

}  // namespace snug
