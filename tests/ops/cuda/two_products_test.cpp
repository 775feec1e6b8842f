// The case list reaches only the kernel that wins its tuning. These tests run each of snug's own.

#include <array>

#include "snug/ops/linear/teams/launches.h"
#include "snug/ops/linear/tiled_product.h"
#include "snug/ops/norm/fold.h"
#include "snug/runtime/cuda/compiler.h"
#include "snug/runtime/exec/tuning_cache.h"
#include "tests/ops/cuda/frame_bytes.h"
#include "tests/ops/cuda/twins.h"

namespace snug::testing {
namespace {

TEST(TwoProducts, NvrtcCompilesTheTeamsWithTheirSumsInRegisters) {
  EXPECT_EQ(frame_bytes(cuda::compile_cubin(mma::teams::source_of({.columns = 256}), 90)), 0);
}

TEST(TwoProducts, CudaMatchesItsCpuTwin) {
  if (!has_gpu()) GTEST_SKIP() << "no GPU";
  cuda::TuningCache cache("test");
  cuda::Context context(0, 0, cache, [] {});
  // In the first, a block has several tiles.
  for (const auto& [narrow, wide, pixels] :
       {std::array<int64_t, 3>{72, 88, 19'001}, {128, 512, 135}, {264, 136, 400}}) {
    const DType dtype = narrow == 128 ? DType::bf16 : DType::f16;
    std::vector<Twins> inputs;
    for (const TensorType& type : std::vector<TensorType>{{{3, wide, 1, pixels}, dtype},
                                                          {{wide, narrow}, dtype},
                                                          {{3, narrow, 1, pixels}, dtype},
                                                          {{narrow, narrow}, dtype},
                                                          {{narrow}},
                                                          {{narrow}}})
      inputs.emplace_back(type, inputs.size());
    inputs.push_back(Twins::of({.samples = 2}));
    Twins expected(inputs[FoldInputGradient::kX].type, 0);
    Call on_cpu{.outputs = {expected.on_cpu()}};
    for (Twins& input : inputs) on_cpu.inputs.push_back(input.on_cpu());
    FoldInputGradient({narrow, wide, pixels}, 3 * pixels).run_cpu(on_cpu);

    for (const bool in_teams : {false, true}) {
      Twins result(expected.type, 0);
      Call call{.outputs = {result.on_gpu()}};
      for (const Twins& input : inputs) call.inputs.push_back(input.on_gpu());
      const TwoProducts products = FoldInputGradient::products(call);
      const auto teams = mma::teams::spec_for(products, context.architecture());
      if (in_teams && teams) {
        cuda::run_in_teams(context, *teams, products);
      } else if (!in_teams && cuda::tiled_product_runs(context, products)) {
        cuda::run_tiled(context, products);
      } else {
        continue;
      }
      EXPECT_LT(relative_error(result.fetch(), expected.values()), dtype == DType::bf16 ? 4e-3 : 5e-4)
          << narrow << " " << in_teams;
    }
  }
}

}  // namespace
}  // namespace snug::testing
