// The source of Hopper's two products, on an emulated thread block, against the CPU's kernel.

#include <array>
#include <cstring>

#include "snug/ops/linear/teams/launches.h"
#include "snug/ops/norm/fold.h"
#include "tests/emulated/emulated_memory.h"
#include "tests/emulated/thread_block.h"

// After the instructions that it is written in.
#include "snug/ops/linear/teams/kernel.cuh"

namespace snug::testing {
namespace {

TEST(EmulatedTeams, MakeTheFoldsInputGradient) {
  namespace teams = mma::teams;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const DType dtype = seed == 1 ? DType::bf16 : DType::f16;
    const int64_t narrow = std::array{72, 128, 256, 264}[seed];
    const int64_t wide = std::array{456, 8, 64, 136}[seed];
    EmulatedMemory memory(seed);
    Call call{.inputs = {memory.random({{3, wide, 9, 15}, dtype}), memory.random({{wide, narrow}, dtype}),
                         memory.random({{3, narrow, 9, 15}, dtype}), memory.random({{narrow, narrow}, dtype}),
                         memory.random({{narrow}}), memory.random({{narrow}}),
                         memory.allocate({{sizeof(PieceInfo)}, DType::u8})}};
    *call.inputs.back().as<PieceInfo>() = {.samples = seed % 2 == 0 ? 2 : 3};
    call.outputs = {memory.allocate(call.inputs[FoldInputGradient::kX])};
    const TwoProducts products = FoldInputGradient::products(call);
    const teams::Spec spec = teams::spec_for(products, 90).value();
    teams::Launch launch = teams::launch_for(spec, products, static_cast<int>(1 + seed));
    for (size_t i = 0; i < launch.factors.size(); ++i)
      std::memcpy(&launch.arguments.maps[i], &launch.factors[i], sizeof(mma::TiledTensor));
    const auto kernel = [&] { teams::run_block(launch.arguments); };
    mma::emulated_spec<teams::Spec> = spec;
    const mma::BlockForm form{
        .bf16 = spec.bf16, .warps = teams::kWarps, .shared_bytes = spec.shared_bytes(), .hopper = true};
    EXPECT_EQ(mma::emulate_blocks(form, launch.arguments.blocks, memory.parts(), seed % 2 == 1, kernel).fault, "");

    call.outputs = {memory.allocate(products.out)};
    FoldInputGradient({narrow, wide, 135}, 405).run_cpu(call);
    EXPECT_LT(relative_error(floats_of(products.out), floats_of(call.outputs[0])), spec.bf16 ? 4e-3 : 5e-4);
  }
}

}  // namespace
}  // namespace snug::testing
