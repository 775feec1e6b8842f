// What attention costs a GPU.
#include "snug/ops/attention/attention.h"
#include "snug/ops/attention/mma/launches.h"

namespace snug {
namespace {

// Kernels work on whole tiles of tokens, and skip those out of reach. What the data hides is not known yet.
constexpr int64_t kTileTokens = 64;

double padded_queries(const AttentionForm& form) {
  return static_cast<double>(form.samples * form.heads * round_up(form.queries, kTileTokens));
}

double keys_met(const AttentionForm& form) {
  const int64_t keys = round_up(form.keys, kTileTokens) / (form.causal ? 2 : 1);
  return static_cast<double>(form.window > 0 ? std::min(keys, form.behind() + form.ahead() + kTileTokens) : keys);
}

// The gradient makes the scores once for the queries and once for the keys, and with wide heads for the values too.
double products(const AttentionForm& form, AttentionPass pass) {
  return pass != AttentionPass::gradient ? 2 : form.head_size > mma::kWidestForBothSums ? 8 : 7;
}

// Fitted to an H100, with each kind of kernel.
double tensor_core_seconds(const AttentionForm& form, AttentionPass pass, const DeviceProfile& device) {
  // From Hopper on, the older instruction reaches a much smaller part of the tensor cores' rate.
  const double reached = device.architecture == 90 ? 0.88 : device.fp16_flops_per_second > 400e12 ? 0.5 : 0.8;
  const double flops = 2 * products(form, pass) * static_cast<double>(round_up(form.head_size, 16));
  const double options = (form.dropout > 0 ? 8 : 0) + (form.biased ? 9 : 0) + (form.written.drops ? 40 : 0);
  const double instructions = 11 + (pass == AttentionPass::gradient ? 2 : 1) * options;
  const double each = flops / (reached * device.fp16_flops_per_second) + instructions / device.fp32_flops_per_second;
  constexpr double kStartAndEnd = 128;  // as keys
  return padded_queries(form) * (keys_met(form) + kStartAndEnd) * each;
}

}  // namespace

double AttentionOp::flops() const {
  return 2 * products(form, pass) * padded_queries(form) * keys_met(form) * static_cast<double>(form.head_size);
}

Efficiency AttentionOp::efficiency(Types inputs, const DeviceProfile& device) const {
  if (!device.gpu) return {.of_arithmetic = 0.45};  // the softmax takes the rest
  const DType dtype = inputs[0].dtype;
  const std::string obstacle = mma::obstacle(form, dtype, device.architecture);
  if (obstacle.empty())
    return {.of_bandwidth = 0.7,
            .of_arithmetic = flops() / device.fp16_flops_per_second / tensor_core_seconds(form, pass, device)};
  // The plain kernel computes in FP32 whatever the type, which on an H100 is about 35 times slower than tensor cores.
  constexpr double kOfFp32 = 0.21;
  const double rates = is_half(dtype) ? device.fp32_flops_per_second / device.fp16_flops_per_second : 1;
  return {.of_arithmetic = kOfFp32 * rates, .slow = obstacle};
}

}  // namespace snug
