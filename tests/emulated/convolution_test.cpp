// The source of the slim convolutions, on an emulated thread block, against the CPU's kernel.
// SNUG_CONVOLUTION_CASES chooses the length of a long run.

#include <algorithm>
#include <cmath>

#include "snug/ops/conv/slim/launches.h"
#include "tests/emulated/emulated_memory.h"
#include "tests/emulated/thread_block.h"
#include "tests/support/convolution_cases.h"

// After the instructions that it is written in.
#include "snug/ops/conv/slim/kernels.cuh"

namespace snug::testing {
namespace {

namespace slim = mma::slim;

void expect_the_cpus_result(const ConvolutionPass& pass, const slim::Spec& spec, uint64_t seed) {
  EmulatedMemory memory(seed);
  const TensorType result = pass.op.infer(pass.inputs)[0];
  Call call{.inputs = {memory.random(pass.inputs[0]), memory.random(pass.inputs[1])},
            .outputs = {memory.allocate(result)}};
  call.workspace = memory.workspace(3 * slim::slice_bytes(spec));
  const slim::Arguments a = slim::arguments_for(spec, call, static_cast<int>(1 + seed % 4) * spec.bands());
  EXPECT_EQ(
      mma::emulate(spec, a.slices * spec.bands(), memory.parts(), seed % 3 == 1, [&] { slim::run_block(a); }).fault,
      "");

  std::vector<float> actual = spec.sums_filters ? std::vector<float>(spec.weights()) : floats_of(call.outputs[0]);
  for (int i = 0; spec.sums_filters && i < a.slices * spec.rows() * spec.weights(); ++i)
    actual[i % spec.weights()] += a.parts[i];

  call.workspace = memory.workspace(pass.op.workspace(pass.inputs, {}));
  pass.op.run_cpu(call);
  const std::vector<float> right = floats_of(call.outputs[0]);
  const auto close = [&](float x, float y) {
    return std::abs(x - y) <= (spec.bf16 ? 1e-2F : 2e-3F) * (1 + std::abs(y));
  };
  const auto wrong = std::ranges::mismatch(actual, right, close);
  EXPECT_TRUE(wrong.in1 == actual.end()) << wrong.in1 - actual.begin() << " is " << *wrong.in1 << ", not "
                                         << *wrong.in2;
}

TEST(EmulatedSlimConvolution, MatchesTheCpu) {
  const uint64_t count = setting("SNUG_CONVOLUTION_CASES", 30);
  uint64_t taken = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    const DType dtype = seed % 3 == 2 ? DType::bf16 : DType::f16;
    for (const ConvolutionPass& pass : passes_of(slim_shape(seed), dtype)) {
      SCOPED_TRACE(std::string(pass.op.name()) + ", seed " + std::to_string(seed));
      const auto spec = slim::spec_for(pass.op, dtype, seed % 3 == 0 ? 75 : 86);
      if (spec) expect_the_cpus_result(pass, *spec, seed);
      taken += spec ? 1 : 0;
    }
  }
  EXPECT_GT(taken, 2.5 * count);
}

}  // namespace
}  // namespace snug::testing
