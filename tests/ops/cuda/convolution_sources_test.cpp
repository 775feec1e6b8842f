// The case list reaches only the kernels that win their tuning. These tests run each of snug's own.

#include "snug/ops/conv/convolution_sources.h"

#include "snug/runtime/exec/tuning_cache.h"
#include "tests/ops/cuda/twins.h"

namespace snug::testing {
namespace {

using Pass = Convolution::Pass;
using MakeSource = std::function<std::unique_ptr<cuda::KernelSource>(cuda::Context&, const Convolution&)>;

void compare_with_cpu(const MakeSource& make_source, const ConvShape& s, DType dtype) {
  cuda::TuningCache cache("test");
  cuda::Context context(0, 0, cache, [] {});
  const Shape x{s.samples, s.input_channels, s.y.input, s.x.input};
  const Shape w{s.output_channels, s.group_inputs(), s.y.kernel, s.x.kernel};
  const Shape y{s.samples, s.output_channels, s.y.output, s.x.output};
  for (const auto& [pass, shapes] : std::map<Pass, std::array<Shape, 3>>{
           {Pass::forward, {x, w, y}}, {Pass::input_gradient, {y, w, x}}, {Pass::weight_gradient, {y, x, w}}}) {
    const Convolution op(pass, s, shapes[2]);
    Twins a({shapes[0], dtype}, 0);
    Twins b({shapes[1], dtype}, 1);
    Twins expected({shapes[2], dtype}, 2);
    std::vector<std::byte> scratch(op.workspace(std::array{a.type, b.type}, {}));
    op.run_cpu({.inputs = {a.on_cpu(), b.on_cpu()}, .outputs = {expected.on_cpu()}, .workspace = scratch});

    // So small that each thread has several patches.
    const Twins workspace({{3, element_count(w)}}, 3);
    const auto source = make_source(context, op);
    for (const std::string& name : source->candidates()) {
      Twins result(expected.type, 4);
      source->build(name, workspace.type.bytes())({.inputs = {a.on_gpu(), b.on_gpu()},
                                                   .outputs = {result.on_gpu()},
                                                   .workspace = {workspace.device.get(), workspace.host.size()}});
      EXPECT_LT(relative_error(result.fetch(), expected.values()), dtype == DType::f32 ? 1e-5 : 1e-3)
          << name << ": " << cuda::tuning_key(op.name(), dtype, s);
    }
  }
}

TEST(DirectConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  compare_with_cpu(cuda::direct_convolution, {slide({{2, 6, 9, 8}}, {3, 2}, {2, 1}, {2, 1}, {2, 3}), 6, 9, 3},
                   DType::f32);
}

TEST(DepthwiseConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  const auto source = [](cuda::Context& context, const Convolution& op) {
    return cuda::depthwise_convolutions(context, op.shape, op.pass);
  };
  const std::vector<std::pair<Shape, Size2>> images_and_paddings{
      {{1, 4, 1, 1}, 2}, {{2, 8, 5, 6}, 0}, {{3, 20, 11, 8}, {1, 2}}, {{2, 12, 6, 7}, {5, 3}}, {{3, 148, 22, 17}, 1}};
  for (const auto& [image, padding] : images_and_paddings) {
    for (const auto& [kernel, stride] : {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}}) {
      const ConvShape shape{slide({image}, kernel, stride, padding), image[1], image[1], image[1]};
      ASSERT_TRUE(shape.common_depthwise());
      for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) compare_with_cpu(source, shape, dtype);
    }
  }
}

}  // namespace
}  // namespace snug::testing
