// The case list reaches only the kernels that win their tuning. These tests run each of snug's own.

#include "snug/ops/conv/convolution_sources.h"

#include <tuple>

#include "snug/ops/conv/depthwise.h"
#include "snug/ops/conv/slim/launches.h"
#include "snug/ops/conv/spatial.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/norm/measured_convolution.h"
#include "snug/runtime/cuda/compiler.h"
#include "snug/runtime/exec/tuning_cache.h"
#include "tests/ops/cuda/frame_bytes.h"
#include "tests/ops/cuda/twins.h"
#include "tests/support/convolution_cases.h"

namespace snug::testing {
namespace {

using Pass = Convolution::Pass;
using RunPass = std::function<void(const Convolution&, const Call&, cuda::Context&)>;

ConvShape shape_of(const Shape& input, const Conv3dOptions& o) {
  const auto [z, y, x] = slide_axes(input, o.kernel, o.stride, o.padding, o.dilation);
  return {{input[0], y, x}, input[1], o.channels, o.groups, z};
}

void compare_with_cpu(const RunPass& run, const ConvShape& s, DType dtype, int parts = 3, int architecture = 0) {
  cuda::TuningCache cache("test");
  cuda::Context context(0, architecture, cache, [] {});
  for (const auto& [op, inputs] : passes_of(s, dtype)) {
    Twins a(inputs[0], 0);
    Twins b(inputs[1], 1);
    Twins expected(op.infer(inputs)[0], 2);
    std::vector<std::byte> scratch(op.workspace(inputs, {}));
    op.run_cpu({.inputs = {a.on_cpu(), b.on_cpu()}, .outputs = {expected.on_cpu()}, .workspace = scratch});

    // So small that each thread has several patches.
    const Twins workspace({{parts, s.output_channels * s.patch()}}, 3);
    Twins result(expected.type, 4);
    run(op,
        {.inputs = {a.on_gpu(), b.on_gpu()},
         .outputs = {result.on_gpu()},
         .workspace = {workspace.device.get(), workspace.host.size()}},
        context);
    EXPECT_LT(relative_error(result.fetch(), expected.values()), dtype == DType::f32 ? 1e-5 : 1e-3)
        << cuda::tuning_key(op.name(), dtype, s);
  }
}

TEST(DirectConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const auto direct = [](const Convolution& op, const Call& call, cuda::Context& context) {
    cuda::direct_convolution(context, op)->build("direct", 0)(call);
  };
  compare_with_cpu(direct, shape_of({2, 6, 5, 9, 8}, {9, {2, 3, 2}, {3, 2, 1}, {1, 2, 1}, {2, 2, 3}, 3}), DType::f32);
}

TEST(BundledConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const auto bundled = [](const Convolution& op, Call call, cuda::Context& context) {
    const Twins workspace({{1 << 22}}, 3);
    call.workspace = {workspace.device.get(), workspace.host.size()};
    const auto source = cuda::bundled_convolutions(context, op, call.inputs[0].dtype);
    for (const std::string& name : source->candidates()) {
      if (const cuda::Kernel kernel = source->build(name, workspace.type.bytes())) return kernel(call);
    }
  };
  for (const auto& [inputs, outputs, groups, count] :
       {std::tuple{1152, 1920, 48, 4}, {1152, 1280, 8, 1}, {9, 6, 3, 3}}) {
    const ConvShape shape = shape_of({2, inputs, 7, 6}, {.channels = outputs, .kernel = {1, 3, 2}, .groups = groups});
    ASSERT_EQ(shape.bundled_groups(), count);
    compare_with_cpu(bundled, shape, DType::f16);
  }
}

TEST(SlimConvolution, NvrtcCompilesItWithItsArraysInRegisters) {
  const auto expect_no_frame = [](const Convolution& op, int architecture, bool measures) {
    if (const auto spec = mma::slim::spec_for(op, DType::f16, architecture, {.measures = measures})) {
      EXPECT_EQ(frame_bytes(cuda::compile_cubin(mma::slim::source_of(*spec), architecture)), 0) << op.name();
    }
  };
  // A packed stem, and narrow groups with a stride.
  for (const auto& [shape, architecture] :
       {std::pair{shape_of({8, 16, 115, 115}, {64, {1, 4, 4}}), 90},
        {shape_of({8, 256, 56, 56}, {256, {1, 3, 3}, {1, 2, 2}, {0, 1, 1}, 1, 32}), 75}}) {
    for (const ConvolutionPass& pass : passes_of(shape, DType::f16)) {
      expect_no_frame(pass.op, architecture, false);
      if (pass.op.pass == Pass::forward) expect_no_frame(pass.op, architecture, true);
    }
  }
  // The most weights must leave room for the moments.
  for (const ConvolutionPass& pass : passes_of(shape_of({8, 32, 64, 64}, {32, {1, 3, 3}, 1, {0, 1, 1}}), DType::f16))
    expect_no_frame(pass.op, 90, pass.op.pass == Pass::forward);
}

TEST(SlimConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const auto slim = [](const Convolution& op, const Call& call, cuda::Context& context) {
    const auto source = cuda::slim_convolution(context, op, call.inputs[0].dtype);
    const cuda::Kernel kernel = source->build("slim", std::ssize(call.workspace));
    kernel ? kernel(call) : cuda::direct_convolution(context, op)->build("direct", 0)(call);
  };
  for (uint64_t seed = 0; seed < setting("SNUG_CONVOLUTION_CASES", 10); ++seed) {
    ConvShape shape = slim_shape(seed);
    shape.samples *= seed % 2 == 0 ? 150 : 1;  // so that a block has several tiles
    compare_with_cpu(slim, shape, seed % 3 == 2 ? DType::bf16 : DType::f16, 24, seed % 3 == 0 ? 75 : 0);
  }
}

// Each is an input, and the outputs, kernel, stride, padding and dilation. The groups are the input's channels.
std::vector<ConvShape> depthwise_shapes() {
  const std::vector<std::pair<Shape, Conv3dOptions>> cases{
      {{1, 4, 1, 1}, {4, {1, 3, 3}, 1, {0, 2, 2}}},
      {{3, 148, 22, 17}, {148, {1, 3, 3}, {1, 2, 2}, {0, 1, 1}}},
      {{3, 20, 11, 8}, {20, {1, 5, 5}, 1, {0, 1, 2}}},
      {{2, 6, 6, 7}, {6, {1, 5, 5}, {1, 2, 2}, {0, 5, 3}}},
      {{5, 70, 15, 23}, {70, {1, 7, 7}, 1, {0, 3, 3}}},
      {{2, 5, 20, 19}, {5, {1, 17, 13}, {1, 2, 1}, {0, 8, 2}}},
      {{2, 8, 21, 26}, {8, {1, 3, 4}, {1, 1, 2}, {0, 3, 1}, {1, 3, 2}}},
      {{2, 3, 31, 40}, {9, {1, 2, 9}, {1, 5, 4}, {0, 1, 7}, {1, 2, 3}}},
      {{3, 16, 301}, {16, {1, 1, 75}, 1, {0, 0, 37}}},
      {{2, 1, 9, 9}, {1, {1, 4, 4}}},
      {{2, 8, 7, 6, 9}, {8, 3, {2, 1, 2}, 1}}};
  std::vector<ConvShape> shapes;
  for (auto [input, options] : cases) {
    options.groups = input[1];
    shapes.push_back(shape_of(input, options));
  }
  return shapes;
}

constexpr std::array kFloatTypes{DType::f32, DType::f16, DType::bf16};

TEST(DepthwiseConvolution, EveryKindOfKernelCompilesForTheOldestCard) {
  const std::vector<ConvShape> shapes = depthwise_shapes();
  for (size_t i = 0; i < shapes.size(); ++i) {
    const auto pass = static_cast<Pass>(i % 3);
    for (const bool measured : {false, true}) {
      if (measured && pass != Pass::forward) continue;
      const cuda::DepthwiseKernel kernel(
          {shapes[i], pass, kFloatTypes[i / 3 % 3], pass == Pass::input_gradient && i % 2 == 1, measured});
      EXPECT_TRUE(cuda::compile_cubin(kernel.source(), 75).starts_with("\177ELF")) << i;
    }
  }
}

TEST(DepthwiseConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  size_t turn = 0;
  for (const ConvShape& shape : depthwise_shapes()) {
    ASSERT_TRUE(shape.depthwise());
    compare_with_cpu(&Convolution::run_cuda, shape, kFloatTypes[turn++ % 3]);
  }
}

// The mean is a hundred deviations, and the last sample is padding.
void expect_the_statistics_of_its_output(ConvShape s, DType dtype) {
  SCOPED_TRACE(cuda::tuning_key("measured", dtype, s));
  cuda::TuningCache cache("test");
  cuda::Context context(0, 0, cache, [] {});
  Twins piece = Twins::of({.samples = s.samples++});
  const auto [convolution, inputs] = passes_of(s, dtype).at(0);
  const MeasuredConvolution op(convolution);
  Twins x(inputs[0], 0, 100);
  Twins filters(inputs[1], 1);
  const std::vector<TensorType> types = op.infer(inputs);
  Twins mean(types[0], 3);
  Twins variance(types[1], 4);
  Twins y(types[2], 5);
  const Twins workspace({{96, s.output_channels}}, 6);
  const Call call{.inputs = {x.on_gpu(), filters.on_gpu(), piece.on_gpu()},
                  .outputs = {mean.on_gpu(), variance.on_gpu(), y.on_gpu()},
                  .workspace = {workspace.device.get(), workspace.host.size()}};
  op.kernel_for_both(call, context)(call);

  std::vector<std::byte> scratch(op.workspace(inputs, {}));
  convolution.run_cpu({.inputs = {x.on_cpu(), filters.on_cpu()}, .outputs = {y.on_cpu()}, .workspace = scratch});
  const std::vector<float> expected = y.values();
  EXPECT_LT(relative_error(y.fetch(), expected), 2e-3);
  NormStatistics().run_cpu(
      {.inputs = {y.on_cpu(), piece.on_cpu()}, .outputs = {mean.on_cpu(), variance.on_cpu()}, .workspace = scratch});
  for (Twins* statistic : {&mean, &variance}) {
    const std::vector<float> right = statistic->values();
    EXPECT_LT(relative_error(statistic->fetch(), right), 2e-5);
  }
}

TEST(MeasuredConvolution, CudaTakesTheStatisticsOfItsOutput) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  size_t turn = 0;
  for (const ConvShape& shape : depthwise_shapes()) expect_the_statistics_of_its_output(shape, kFloatTypes[turn++ % 3]);
  for (const ConvShape& shape : {shape_of({40, 16, 35, 35}, {64, {1, 4, 4}}), shape_of({90, 256, 7, 9}, {72, 1}),
                                 shape_of({30, 64, 20, 17}, {64, {1, 3, 3}, {1, 2, 2}, {0, 1, 1}, 1, 8})})
    expect_the_statistics_of_its_output(shape, turn++ % 2 == 0 ? DType::f16 : DType::bf16);
}

}  // namespace
}  // namespace snug::testing
