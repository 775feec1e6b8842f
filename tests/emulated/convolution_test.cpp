// The source of the slim convolutions, on an emulated thread block, against the CPU's kernel.
// SNUG_CONVOLUTION_CASES chooses the length of a long run.

#include <algorithm>
#include <array>
#include <cmath>

#include "snug/ops/norm/fold.h"
#include "snug/ops/norm/gate.h"
#include "snug/ops/norm/measured_convolution.h"
#include "tests/emulated/emulated_memory.h"
#include "tests/emulated/thread_block.h"
#include "tests/support/convolution_cases.h"

// After the instructions that it is written in.
#include "snug/ops/conv/slim/kernels.cuh"

namespace snug::testing {
namespace {

namespace slim = mma::slim;

slim::Arguments run_emulated(Call call, EmulatedMemory& memory, const slim::Spec& spec, uint64_t seed,
                             const slim::EndingData& ending) {
  call.workspace = memory.workspace(3 * slim::slice_bytes(spec));
  slim::Arguments a = slim::arguments_for(spec, call, static_cast<int>(1 + seed % 4) * spec.bands());
  a.ending = ending;
  const auto kernel = [&] { slim::run_block(a); };
  EXPECT_EQ(mma::emulate(spec, a.slices * spec.bands(), memory.parts(), seed % 3 == 1, kernel).fault, "");
  return a;
}

void expect_the_cpus_results(const Op& op, const Call& call, EmulatedMemory& memory, const slim::Spec& spec,
                             uint64_t seed, const slim::EndingData& ending = {}) {
  const slim::Arguments a = run_emulated(call, memory, spec, seed, ending);
  std::vector<float> sums(spec.part_size());
  for (int i = 0; i < a.slices * spec.rows() * spec.part_size(); ++i) sums[i % spec.part_size()] += a.parts[i];

  Call expected = call;
  for (Tensor& output : expected.outputs) output = memory.allocate(output);
  expected.workspace =
      memory.workspace(op.workspace(std::vector<TensorType>(call.inputs.begin(), call.inputs.end()), {}));
  op.run_cpu(expected);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const std::vector<float> actual = i == 0 && !sums.empty() ? sums : floats_of(call.outputs[i]);
    const std::vector<float> right = floats_of(expected.outputs[i]);
    const float rounding = call.outputs[i].dtype == DType::u8 ? 0 : spec.bf16 ? 1e-2F : 2e-3F;
    const float least = i == 0 && spec.ending.gated ? 30 : 1;
    const auto wrong = std::ranges::mismatch(
        actual, right, [&](float x, float y) { return std::abs(x - y) <= rounding * (least + std::abs(y)); });
    EXPECT_TRUE(wrong.in1 == actual.end())
        << "output " << i << " at " << wrong.in1 - actual.begin() << " is " << *wrong.in1 << ", not " << *wrong.in2;
  }
}

TEST(EmulatedSlimConvolution, MatchesTheCpu) {
  const uint64_t count = setting("SNUG_CONVOLUTION_CASES", 30);
  uint64_t taken = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    const DType dtype = seed % 3 == 2 ? DType::bf16 : DType::f16;
    for (const ConvolutionPass& pass : passes_of(slim_shape(seed), dtype)) {
      SCOPED_TRACE(std::string(pass.op.name()) + ", seed " + std::to_string(seed));
      const auto spec = slim::spec_for(pass.op, dtype, seed % 3 == 0 ? 75 : 86);
      if (!spec) continue;
      EmulatedMemory memory(seed);
      const Call call{.inputs = {memory.random(pass.inputs[0]), memory.random(pass.inputs[1])},
                      .outputs = {memory.allocate(pass.op.infer(pass.inputs)[0])}};
      expect_the_cpus_results(pass.op, call, memory, *spec, seed);
      ++taken;
    }
  }
  EXPECT_GT(taken, 2.5 * count);
}

TEST(EmulatedSlimConvolution, MeasuresWhatItStoresOfTheRealSamples) {
  int taken = 0;
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const DType dtype = seed % 3 == 2 ? DType::bf16 : DType::f16;
    ConvShape shape = seed < 9 ? slim_shape(seed) : ConvShape{{1, {13, 13}, {10, 10}}, seed < 11 ? 72 : 256, 40};
    const PieceInfo real{.samples = shape.samples++};
    const ConvolutionPass pass = passes_of(shape, dtype).at(0);
    const MeasuredConvolution op(pass.op);
    EmulatedMemory memory(seed);
    Call call{.inputs = {memory.random(pass.inputs[0]), memory.random(pass.inputs[1]),
                         memory.allocate({{sizeof(real)}, DType::u8})}};
    *call.inputs[2].as<PieceInfo>() = real;
    for (const TensorType& type : op.infer(pass.inputs)) call.outputs.push_back(memory.allocate(type));
    const auto spec = op.slim_spec(call, seed % 3 == 0 ? 75 : 90);
    if (!spec) continue;
    ++taken;
    const slim::Arguments a = run_emulated(call, memory, *spec, seed, MeasuredConvolution::ending_data(call));

    const int64_t channels = shape.output_channels;
    const std::vector<float> y = floats_of(call.outputs.back());
    std::vector<double> expected(2 * channels);
    for (int64_t i = 0; i < std::ssize(y) / shape.samples * real.samples; ++i) {
      expected[i % channels * 2] += y[i];
      expected[i % channels * 2 + 1] += double{y[i]} * y[i];
    }
    std::vector<double> totals(2 * channels);
    for (int64_t i = 0; i < 2 * channels * a.slices * spec->rows(); ++i)
      totals[i % (2 * channels)] += reinterpret_cast<const double*>(a.parts)[i];
    for (size_t i = 0; i < totals.size(); ++i) ASSERT_NEAR(totals[i], expected[i], 1e-5 * (1 + expected[i | 1])) << i;
  }
  EXPECT_GE(taken, 10);
}

TEST(EmulatedSlimConvolution, EndsAsTheFoldsProductsDo) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const int architecture = std::array{75, 86, 90}[seed % 3];
    const DType dtype = seed % 3 == 1 ? DType::bf16 : DType::f16;
    const int64_t narrow = std::array{8, 72, 256, 24}[seed % 4];
    const int64_t wide = std::array{96, 288, 32, 256, 160}[seed % 5];
    const int stride = seed % 6 < 2 ? 2 : 1;
    const Window pixels{2, {13, 12 / stride + 1, 1, stride}, {10, 9 / stride + 1, 1, stride}};
    EmulatedMemory memory(seed);
    const Tensor x = memory.random({{2, narrow, 13, 10}, dtype});
    const auto compare = [&](const auto& op, const std::vector<Tensor>& inputs) {
      Call call{.inputs = inputs};
      for (const TensorType& type : op.infer(std::vector<TensorType>(inputs.begin(), inputs.end())))
        call.outputs.push_back(memory.allocate(type));
      expect_the_cpus_results(op, call, memory, op.slim_spec(call, architecture).value(), seed, op.ending_data(call));
    };

    const NormForm form{.residual = seed % 2 == 0,
                        .relu = seed < 9 ? Activation::relu(seed < 4 ? 6 : INFINITY) : Activation()};
    const int64_t made = wide - 8 * (seed % 2);
    std::vector<Tensor> inputs(FoldedConvolution::kResidual, memory.random({{made}}));
    inputs[FoldedConvolution::kX] = x;
    inputs[FoldedConvolution::kFilters] = memory.random({{made, narrow}, dtype});
    if (form.residual) inputs.push_back(memory.random({{2, made, 13, 10}, dtype}));
    compare(FoldedConvolution({narrow, made, 130}, form, 260), inputs);

    const Gate gate({.masked = true, .product = true, .adds = seed < 10, .addend_pixels = pixels});
    inputs = {x, memory.random({{narrow, wide, 1, 1}, dtype})};
    if (gate.form.adds) inputs.push_back(memory.random({{2, wide, pixels.y.output, pixels.x.output}, dtype}));
    inputs.push_back({{{260, wide / 8}, DType::u8}, memory.random({{260, wide / 32}}).data});
    compare(gate, inputs);
  }
}

}  // namespace
}  // namespace snug::testing
