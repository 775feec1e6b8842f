#include <climits>

#include "snug/ops/attention/attention.h"

namespace snug {
namespace {

// These are the cases that NVIDIA's own front end refuses or works around.
std::string why_not_cudnn(const AttentionForm& form, DType dtype, bool backward, int architecture, int version) {
  if (version == 0) version = INT_MAX;
  if (architecture < 80) return "tensor-core attention needs Ampere or later";
  if (!suits_cudnn(form, dtype))
    return "tensor-core attention needs FP16 or BF16, several tokens, and heads of up to 128 in multiples of 8";
  if (version == 91000 || version == 91001) return "this cuDNN's attention is faulty; install 9.10.2 or later";
  // cuDNN draws another dropout than our kernels do, so with dropout the two directions must choose alike.
  if (!backward && form.dropout == 0) return "";
  if (architecture / 10 == 10 && form.dropout > 0)
    return "cuDNN has no deterministic attention with dropout on this card";
  if (architecture / 10 == 10 && version < 91800)
    return "deterministic attention on this card needs cuDNN 9.18 or later";
  if (version <= 91500 && form.keys % 128 != 0)
    return "this cuDNN's gradient can be NaN unless the keys are a multiple of 128; install 9.15.1 or later";
  return "";
}

Efficiency efficiency_of(const AttentionForm& form, DType dtype, bool backward, const DeviceProfile& device) {
  if (!device.gpu || suits_hopper(form, dtype, device.architecture)) return {};
  const std::string reason = why_not_cudnn(form, dtype, backward, device.architecture, device.cudnn_version);
  if (reason.empty()) return {};
  // The plain kernel computes in FP32 whatever the type, which on an H100 is about 35 times slower than tensor cores.
  constexpr double kOfFp32 = 0.45;
  const double rates = is_half(dtype) ? device.fp32_flops_per_second / device.fp16_flops_per_second : 1;
  return {.of_arithmetic = kOfFp32 * rates, .slow = reason};
}

}  // namespace

bool suits_hopper(const AttentionForm& form, DType dtype, int architecture) {
  const int64_t sample_elements = (std::max(form.queries, form.keys) + 4 * kHopperHeadSize) * 3 * form.features();
  return architecture == 90 && form.basic() && is_half(dtype) && form.head_size <= kHopperHeadSize &&
         form.head_size % 8 == 0 && sample_elements <= INT_MAX;
}

bool suits_cudnn(const AttentionForm& form, DType dtype) {
  return form.basic() && is_half(dtype) && form.head_size % 8 == 0 && form.head_size <= 128 && form.dropout < 1 &&
         form.queries > 1 && form.keys > 1;
}

bool trusts_cudnn(const AttentionForm& form, DType dtype, bool backward, int architecture, int version) {
  return why_not_cudnn(form, dtype, backward, architecture, version).empty();
}

Efficiency Attention::efficiency(Types inputs, const DeviceProfile& device) const {
  return efficiency_of(form, inputs[0].dtype, false, device);
}

Efficiency AttentionGradient::efficiency(Types inputs, const DeviceProfile& device) const {
  return efficiency_of(form, inputs[0].dtype, true, device);
}

Efficiency AttentionBiasGradient::efficiency(Types inputs, const DeviceProfile& device) const {
  return efficiency_of(form, inputs[0].dtype, true, device);
}

}  // namespace snug
