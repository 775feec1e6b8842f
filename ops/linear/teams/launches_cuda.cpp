#include <algorithm>

#include "snug/ops/linear/teams/launches.h"
#include "snug/ops/linear/tiled_product.h"
#include "snug/runtime/cuda/jit.h"

namespace snug::cuda {

void run_in_teams(Context& context, const mma::teams::Spec& spec, const TwoProducts& products) {
  namespace teams = mma::teams;
  teams::Launch launch = teams::launch_for(spec, products, context.multiprocessors());
  std::ranges::transform(launch.factors, launch.arguments.maps, mma::tensor_map);
  std::array<void*, 1> arguments{&launch.arguments};
  context.library<Jit>().launch(teams::source_of(spec), teams::kKernelName, dim3(launch.arguments.blocks),
                                dim3(32 * teams::kWarps), arguments, spec.shared_bytes());
}

}  // namespace snug::cuda
