#include "snug/ops/cuda/convolution_sources.h"
#include "snug/runtime/cuda/tuning_cache.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

// No ordinary shape reaches this kernel, since the libraries offer better ones.
TEST(DirectConvolution, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  cuda::TuningCache cache("test");
  cuda::Context context(0, 0, cache, [] {});
  const Shape x{2, 6, 9, 8};
  const Shape w{9, 2, 3, 2};
  const ConvShape shape{slide({x}, {3, 2}, {2, 1}, {2, 1}, {2, 3}), 6, 9, 3};
  const Shape y{2, 9, shape.y.output, shape.x.output};

  using Pass = Convolution::Pass;
  for (const auto& [pass, shapes] : std::map<Pass, std::array<Shape, 3>>{
           {Pass::forward, {x, w, y}}, {Pass::input_gradient, {y, w, x}}, {Pass::weight_gradient, {y, x, w}}}) {
    const Convolution op(pass, shape, shapes[2]);
    std::array<std::vector<float>, 3> host;
    std::vector<Allocation> device;
    Call on_cpu;
    Call on_gpu;
    for (size_t i = 0; i < 3; ++i) {
      const TensorType type{shapes[i]};
      host[i] = normal_values(type.elements(), i);
      device.push_back(cuda::allocate_device(type.bytes()));
      cuda::check(cudaMemcpyAsync(device[i].get(), host[i].data(), type.bytes(), cudaMemcpyDefault, context.stream()),
                  "copy");
      (i < 2 ? on_cpu.inputs : on_cpu.outputs).push_back({type, reinterpret_cast<std::byte*>(host[i].data())});
      (i < 2 ? on_gpu.inputs : on_gpu.outputs).push_back({type, device[i].get()});
    }
    cuda::direct_convolution(context, op)->build("direct", 0)(on_gpu);
    cuda::check(cudaStreamSynchronize(context.stream()), "run");
    std::vector<float> result(host[2].size());
    cuda::check(cudaMemcpy(result.data(), device[2].get(), on_gpu.outputs[0].bytes(), cudaMemcpyDefault), "copy");
    op.run_cpu(on_cpu);
    EXPECT_LT(relative_error(result, host[2]), 1e-5) << op.name();
  }
}

}  // namespace
}  // namespace snug::testing
