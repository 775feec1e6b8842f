#include "snug/ops/linear/teams/launches.h"

#include <fmt/format.h>

#include <algorithm>

#include "snug/ops/mma/source.h"
#include "snug/runtime/arithmetic.h"

namespace snug::mma::teams {

std::optional<Spec> spec_for(const TwoProducts& products, int architecture) {
  const Tensor& out = products.out;
  if (architecture != 90 || !products.in_whole_vectors() || out.channels() <= 64 || out.elements() > INT32_MAX)
    return {};
  return Spec{.bf16 = out.dtype == DType::bf16, .columns = out.channels() > 128 ? 256 : 128};
}

Launch launch_for(const Spec& spec, const TwoProducts& p, int most_blocks) {
  const auto count = [](int64_t total, int64_t each) { return static_cast<int>(ceil_div(total, each)); };
  Arguments a{.out = p.out.as<uint16_t>(),
              .scales = p.scales,
              .constant = p.constant,
              .samples = &p.piece->samples,
              .sample_rows = count(p.out.rows(), p.out.shape[0]),
              .rows = static_cast<int>(p.out.rows()),
              .columns = static_cast<int>(p.out.channels()),
              .first_steps = count(p.first_left.channels(), kDepth),
              .bands = count(p.out.channels(), spec.columns)};
  a.steps = a.first_steps + count(p.left.channels(), kDepth);
  a.tiles = a.bands * count(a.rows, kRows);
  a.blocks = std::min(a.tiles, most_blocks);
  const auto tiled = [](const Tensor& matrix, int rows) {
    return TiledTensor{matrix.data, matrix.rows(), matrix.channels(), matrix.channels(), rows};
  };
  return {a, {tiled(p.first_left, kRows), tiled(p.first_right, kDepth), tiled(p.left, kRows), tiled(p.right, kDepth)}};
}

std::string source_of(const Spec& s) {
  constexpr const char* kKernelText =
#include <team_product.inc>
      ;
  return source_start(s.bf16, false, true, fmt::format("s = {{{}, {}}};", s.bf16, s.columns)) +
         fmt::format(R"({}
static_assert(sizeof(snug::mma::teams::Arguments) == {});
extern "C" __global__ void __launch_bounds__({}, 1) {}(const __grid_constant__ snug::mma::teams::Arguments arguments) {{
  snug::mma::teams::run_block(arguments);
}}
)",
                     kKernelText, sizeof(Arguments), 32 * kWarps, kKernelName);
}

}  // namespace snug::mma::teams
