// Which kernel a GPU runs, and what that costs.
#include <climits>

#include "snug/ops/attention/attention.h"
#include "snug/ops/attention/mma/launches.h"

namespace snug {
namespace {

bool suits_hopper(const AttentionForm& form, DType dtype) {
  const int64_t sample_elements = (std::max(form.queries, form.keys) + 4 * kHopperHeadSize) * 3 * form.features();
  return form.basic() && is_half(dtype) && form.head_size <= kHopperHeadSize && form.head_size % 8 == 0 &&
         sample_elements <= INT_MAX;
}

// These are the cases that NVIDIA's own front end refuses or works around.
bool trusts_cudnn(const AttentionForm& form, bool backward, int version) {
  if (version == 91000 || version == 91001) return false;
  // cuDNN draws another dropout than our kernels do, so with dropout the two directions must choose alike.
  if (!backward && form.dropout == 0) return true;
  return version == 0 || version > 91500 || form.keys % 128 == 0;  // or else its gradient can be NaN
}

// Kernels work on whole tiles of tokens, and skip those out of reach. What the data hides is not known yet.
double product_flops(const AttentionForm& form) {
  constexpr int64_t kTile = 64;
  const auto queries = static_cast<double>(round_up(form.queries, kTile));
  int64_t keys = round_up(form.keys, kTile) / (form.causal ? 2 : 1);
  if (form.window > 0) keys = std::min(keys, form.behind() + form.ahead() + kTile);
  return 2 * queries * static_cast<double>(keys) * static_cast<double>(form.samples * form.features());
}

// On Hopper's kernels: two products, and a softmax that takes longer than both. The gradient has seven, since the
// scores are made once for the queries and once for the keys, and their softmaxes.
double priced_products(const AttentionForm& form, AttentionPass pass) {
  const bool drops = form.dropout > 0;
  return pass == AttentionPass::gradient ? (drops ? 15.5 : 14) : (drops ? 6.3 : 4.7);
}

// The `of_arithmetic` of a forward pass and its gradient together. It is worked out from their instructions, and has
// not been measured.
double mma_share(const AttentionForm& form, const DeviceProfile& device) {
  // For each score: the tensor cores' work, and the other instructions. From Hopper on, `mma.sync` reaches a much
  // smaller part of the tensor cores' rate.
  const double products = form.head_size > mma::kWidestForBothSums ? 10 : 9;
  const double reached = device.fp16_flops_per_second > 400e12 ? 0.38 : 0.8;
  const double instructions = 22 + (form.dropout > 0 ? 10 : 0) + (form.biased ? 9 : 0) + (form.written.drops ? 80 : 0);
  const double seconds =
      products * static_cast<double>(round_up(form.head_size, 16)) / (reached * device.fp16_flops_per_second) +
      instructions / device.fp32_flops_per_second;
  const double counted = priced_products(form, AttentionPass::forward) + priced_products(form, AttentionPass::gradient);
  return counted * static_cast<double>(form.head_size) / device.fp16_flops_per_second / seconds;
}

}  // namespace

bool suits_cudnn(const AttentionForm& form, DType dtype, int architecture) {
  return architecture == 90 && !suits_hopper(form, dtype) && form.basic() && is_half(dtype) &&
         form.head_size % 8 == 0 && form.head_size <= 128 && form.dropout < 1 && form.queries > 1 && form.keys > 1;
}

AttentionKernel attention_kernel(const AttentionForm& form, DType dtype, bool backward, int architecture,
                                 std::optional<int> cudnn_version) {
  if (architecture == 90 && suits_hopper(form, dtype)) return AttentionKernel::hopper;
  if (cudnn_version && suits_cudnn(form, dtype, architecture) && trusts_cudnn(form, backward, *cudnn_version))
    return AttentionKernel::cudnn;
  return mma::obstacle(form, dtype, architecture).empty() ? AttentionKernel::mma : AttentionKernel::plain;
}

double AttentionOp::flops() const { return priced_products(form, pass) * product_flops(form); }

Efficiency AttentionOp::efficiency(Types inputs, const DeviceProfile& device) const {
  if (!device.gpu) return {};
  const DType dtype = inputs[0].dtype;
  const bool backward = pass != AttentionPass::forward;
  const AttentionKernel kernel = attention_kernel(form, dtype, backward, device.architecture, device.cudnn_version);
  if (kernel == AttentionKernel::mma) return {.of_bandwidth = 0.7, .of_arithmetic = mma_share(form, device)};
  if (kernel != AttentionKernel::plain) return {};
  // The plain kernel computes in FP32 whatever the type, which on an H100 is about 35 times slower than tensor cores.
  constexpr double kOfFp32 = 0.45;
  const double rates = is_half(dtype) ? device.fp32_flops_per_second / device.fp16_flops_per_second : 1;
  return {.of_arithmetic = kOfFp32 * rates, .slow = mma::obstacle(form, dtype, device.architecture)};
}

}  // namespace snug
