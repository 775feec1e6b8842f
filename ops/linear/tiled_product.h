#pragma once

#include "snug/ops/linear/teams/spec.h"
#include "snug/ops/linear/two_products.h"
#include "snug/runtime/cuda/context.h"

// The kernels for TwoProducts. The caller has a plain path for what they do not take.
namespace snug::cuda {

/// Whether the card and the sizes suit the tiles, which any card from Ampere on has.
bool tiled_product_runs(Context& context, const TwoProducts& products);
/// `compiled_for` is the architecture of the source that the card's code comes from, which may be an older one.
bool tiled_product_runs(int architecture, int compiled_for, const TwoProducts& products);
void run_tiled(Context& context, const TwoProducts& products);

void run_in_teams(Context& context, const mma::teams::Spec& spec, const TwoProducts& products);

}  // namespace snug::cuda
