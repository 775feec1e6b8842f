// SNUG_ATTENTION_CASES chooses the length of a long run.

#include <algorithm>
#include <array>
#include <cmath>

#include "snug/ops/attention/mma/launches.h"
#include "snug/runtime/cuda/compiler.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/gpu_profiles.h"
#include "tests/ops/cuda/frame_bytes.h"
#include "tests/support/crossed_attention.h"

namespace snug::testing {
namespace {

// GPT-2, Llama 1B and 8B, a long context, ViT and Swin-T.
std::vector<AttentionForm> usual_forms() {
  const auto decoder = [](int64_t samples, int64_t tokens, int64_t heads, int64_t sharing, int64_t size) {
    return AttentionForm{.samples = samples,
                         .heads = heads,
                         .queries = tokens,
                         .keys = tokens,
                         .head_size = size,
                         .causal = true,
                         .sharing = sharing};
  };
  return {decoder(16, 1024, 12, 1, 64),
          decoder(8, 2048, 32, 4, 64),
          decoder(4, 2048, 32, 4, 128),
          decoder(1, 32768, 32, 4, 128),
          {128, 12, 197, 197, 64},
          {.samples = 8192,
           .heads = 3,
           .queries = 49,
           .keys = 49,
           .head_size = 32,
           .sequences = 64,
           .biased = true,
           .bias = {1, 1, 3, 49, 49}}};
}

TEST(AttentionKernels, NoCardIsSlowAtTheUsualShapes) {
  DeviceProfile card = gpu_profiles()[0].device;
  for (const int architecture : {75, 80, 86, 87, 89, 90, 100, 103, 110, 120}) {
    card.architecture = architecture;
    for (const AttentionForm& form : usual_forms()) {
      const std::vector<TensorType> inputs{{{}, architecture < 80 ? DType::f16 : DType::bf16}};
      EXPECT_EQ(Attention(form).efficiency(inputs, card).slow, "") << architecture;
      EXPECT_EQ(AttentionGradient(form).efficiency(inputs, card).slow, "") << architecture;
    }
  }
  const std::vector<TensorType> fp16{{{}, DType::f16}};
  EXPECT_TRUE(contains(Attention({2, 2, 9, 9, 12}).efficiency(fp16, card).slow, "multiples of 8"));
}

// Needs no GPU. A kernel takes half a second, so each form is compiled for one card.
TEST(AttentionKernels, NvrtcCompilesThemWithTheirArraysInRegisters) {
  const std::vector<AttentionForm> usual = usual_forms();
  std::vector<AttentionForm> forms{usual[0], usual[5], usual[2]};
  for (uint64_t seed = 0; seed < setting("SNUG_ATTENTION_CASES", 0); ++seed)
    forms.push_back(CrossedAttention(seed).form());
  forms[0].masked = forms[0].segmented = forms[2].segmented = true;
  forms[0].dropout = forms[1].dropout = 0.1F;
  forms[1].written = {.drops = true, .fills = true};
  for (size_t i = 0; i < forms.size(); ++i) {
    const int architecture = std::array{86, 75, 90, 80, 89}[i % 5];
    const DType dtype = i % 2 == 0 && architecture >= 80 ? DType::bf16 : DType::f16;
    if (!mma::obstacle(forms[i], dtype, architecture).empty()) continue;
    for (const AttentionPass pass : {AttentionPass::forward, AttentionPass::gradient, AttentionPass::bias_gradient}) {
      if (pass == AttentionPass::bias_gradient && !forms[i].biased) continue;
      for (const mma::Spec& spec : mma::specs_for(forms[i], pass, dtype, architecture)) {
        const int64_t bytes = frame_bytes(cuda::compile_cubin(mma::source_of(spec), architecture));
        EXPECT_GE(bytes, 0);
        EXPECT_LE(bytes, 64) << "form " << i;
      }
    }
  }
}

using CrossedOptions = ::testing::TestWithParam<uint64_t>;
INSTANTIATE_TEST_SUITE_P(Attention, CrossedOptions, ::testing::Range<uint64_t>(0, setting("SNUG_ATTENTION_CASES", 16)));

TEST_P(CrossedOptions, CudaMatchesItsCpuTwinAndItself) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const OpCase op = CrossedAttention(GetParam()).op_case();
  const Tensors in_fp32 = OpRun(op, open_device("cpu"), Precision::fp32).results(op.batch);
  for (const auto& [architecture, precision] :
       {std::pair{0, Precision::fp16}, {86, Precision::bf16}, {75, Precision::fp16}, {0, Precision::fp32}}) {
    SCOPED_TRACE(op.name + " as sm_" + std::to_string(architecture));
    const Device gpu = open_device("cuda", {.architecture = architecture});
    if (precision == Precision::bf16 && !DeviceImpl::of(gpu).profile().runs_bf16()) continue;
    const Tensors results = OpRun(op, gpu, precision).results(op.batch);
    expect_close(OpRun(op, gpu, precision).results(op.batch), results, 0);
    const Tensors expected = OpRun(op, open_device("cpu"), precision).results(op.batch);
    const double tolerance = precision == Precision::fp32 ? 1e-4 : precision == Precision::fp16 ? 4e-3 : 3e-2;
    for (const auto& [name, values] : expected) {
      // Where each query sees one key, the scores' gradients are only rounding.
      if (std::ranges::all_of(in_fp32.at(name), [](float x) { return std::abs(x) < 1e-5; })) continue;
      EXPECT_LE(relative_error(results.at(name), values), tolerance) << name;
    }
  }
}

}  // namespace
}  // namespace snug::testing
