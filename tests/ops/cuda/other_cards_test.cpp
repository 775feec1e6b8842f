// Which kernels are chosen on cards and builds other than the one at hand. No GPU is needed.

#include "snug/ops/linear/tiled_product.h"
#include "snug/runtime/gpu_profiles.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

TEST(OtherCards, CodeCompiledForTuringTakesThePlainProductOnAnyCard) {
  const Tensor matrix{{{1024, 64}, DType::f16}};
  const TwoProducts products{.out = matrix, .first_left = matrix, .left = matrix};
  EXPECT_TRUE(cuda::tiled_product_runs(90, 86, products));
  EXPECT_FALSE(cuda::tiled_product_runs(90, 75, products));
  EXPECT_FALSE(cuda::tiled_product_runs(75, 86, products));
}

TEST(OtherCards, OnlyHopperItselfGetsHoppersKernels) {
  EXPECT_EQ(usable_architecture(90, 0), 90);
  EXPECT_EQ(usable_architecture(90, 90), 90);
  EXPECT_EQ(usable_architecture(90, 120), 90);
  EXPECT_EQ(usable_architecture(120, 0), 120);
  EXPECT_EQ(usable_architecture(120, 86), 86);
  EXPECT_EQ(usable_architecture(100, 90), 89);
  EXPECT_EQ(usable_architecture(120, 90), 89);
}

}  // namespace
}  // namespace snug::testing
