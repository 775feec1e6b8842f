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

TEST(OtherCards, AttentionAvoidsCudnnsKnownFaultsAndSaysWhenItIsSlow) {
  struct Case {
    int architecture, cudnn;
    int64_t keys;
    float dropout;
    std::string forward, backward;  // part of the reason, or "" for a fast kernel
  };
  for (const Case& c : std::vector<Case>{{86, 91500, 256, 0.1F, "", ""},
                                         {86, 91500, 197, 0, "", "9.15.1"},
                                         {86, 91400, 197, 0.1F, "9.15.1", "9.15.1"},
                                         {86, 91501, 197, 0.1F, "", ""},
                                         {89, 91000, 256, 0, "9.10.2", "9.10.2"},
                                         {89, 91001, 256, 0, "9.10.2", "9.10.2"},
                                         {89, 91002, 256, 0, "", ""},
                                         {90, 91000, 197, 0.1F, "", ""},
                                         {100, 91900, 256, 0.1F, "dropout", "dropout"},
                                         {100, 91700, 256, 0, "", "9.18"},
                                         {100, 91800, 256, 0, "", ""},
                                         {120, 91900, 197, 0.1F, "", ""},
                                         {86, 0, 197, 0.1F, "", ""},
                                         {75, 91900, 256, 0, "Ampere", "Ampere"}}) {
    SCOPED_TRACE(::testing::Message() << "sm_" << c.architecture << " with cuDNN " << c.cudnn);
    const AttentionForm form{2, 12, c.keys, c.keys, 64, false, false, c.dropout};
    const std::vector<TensorType> inputs{{{2, c.keys, 768}, DType::f16}};
    DeviceProfile card = gpu_profiles()[0].device;
    card.architecture = c.architecture;
    card.cudnn_version = c.cudnn;
    for (const auto& [said, part] : {std::pair(Attention(form).efficiency(inputs, card).slow, c.forward),
                                     std::pair(AttentionGradient(form).efficiency(inputs, card).slow, c.backward)}) {
      EXPECT_EQ(said.empty(), part.empty()) << said;
      EXPECT_TRUE(contains(said, part));
    }
  }
}

}  // namespace
}  // namespace snug::testing
