// Which kernels are chosen on cards, builds and cuDNN versions other than the one at hand. No GPU is needed.

#include "snug/ops/attention/attention.h"
#include "snug/ops/linear/tiled_product.h"
#include "snug/runtime/gpu_profiles.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

TEST(OtherCards, CodeCompiledForTuringTakesThePlainProductOnAnyCard) {
  const TensorType matrix{{1024, 64}, DType::f16};
  EXPECT_TRUE(cuda::tiled_product_runs(90, 86, matrix, matrix));
  EXPECT_FALSE(cuda::tiled_product_runs(90, 75, matrix, matrix));
  EXPECT_FALSE(cuda::tiled_product_runs(75, 86, matrix, matrix));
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

TEST(OtherCards, AttentionAvoidsCudnnsKnownFaults) {
  using Kernel = AttentionKernel;
  struct Case {
    int architecture, cudnn;
    int64_t keys, head_size;
    float dropout;
    Kernel forward, backward;
  };
  for (const Case& c : std::vector<Case>{{90, 91500, 256, 128, 0.1F, Kernel::cudnn, Kernel::cudnn},
                                         {90, 91500, 197, 128, 0, Kernel::cudnn, Kernel::mma},
                                         {90, 91400, 197, 128, 0.1F, Kernel::mma, Kernel::mma},
                                         {90, 91501, 197, 128, 0.1F, Kernel::cudnn, Kernel::cudnn},
                                         {90, 91000, 256, 128, 0, Kernel::mma, Kernel::mma},
                                         {90, 91001, 256, 128, 0, Kernel::mma, Kernel::mma},
                                         {90, 91002, 256, 128, 0, Kernel::cudnn, Kernel::cudnn},
                                         {90, 0, 197, 128, 0.1F, Kernel::cudnn, Kernel::cudnn},
                                         {90, 91000, 197, 64, 0.1F, Kernel::hopper, Kernel::hopper},
                                         {90, 91900, 256, 256, 0, Kernel::mma, Kernel::mma},
                                         {100, 91900, 256, 64, 0.1F, Kernel::mma, Kernel::mma},
                                         {75, 91900, 256, 64, 0, Kernel::mma, Kernel::mma},
                                         {70, 91900, 256, 64, 0, Kernel::plain, Kernel::plain}}) {
    SCOPED_TRACE(::testing::Message() << "sm_" << c.architecture << " with cuDNN " << c.cudnn);
    const AttentionForm form{2, 12, c.keys, c.keys, c.head_size, false, false, c.dropout};
    EXPECT_EQ(attention_kernel(form, DType::f16, false, c.architecture, c.cudnn), c.forward);
    EXPECT_EQ(attention_kernel(form, DType::f16, true, c.architecture, c.cudnn), c.backward);
  }
}

}  // namespace
}  // namespace snug::testing
