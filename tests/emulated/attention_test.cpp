// The source of attention's tensor-core kernels, on an emulated thread block, against the CPU's kernel.
// SNUG_ATTENTION_CASES chooses the length of a long run.

#include <algorithm>
#include <limits>

#include "snug/ops/attention/mma/launches.h"
#include "tests/emulated/emulated_memory.h"
#include "tests/emulated/thread_block.h"
#include "tests/support/crossed_attention.h"

// After the instructions that it is written in.
#include "snug/ops/attention/mma/kernels.cuh"

namespace snug::testing {
namespace {

// Random inputs for one form, and each op's results from both kernels.
class EmulatedAttention {
 public:
  EmulatedAttention(const AttentionForm& form, DType dtype, int architecture, uint64_t seed)
      : form_(form), dtype_(dtype), architecture_(architecture), seed_(seed), memory_(seed) {
    const int64_t samples = form.samples / form.sequences;
    const auto operand = [&](int64_t tokens, int64_t features) {
      inputs_.push_back(memory_.random({{samples, form.sequences * tokens, features}, dtype}));
    };
    operand(form.queries, form.features() + (form.packed ? 2 * form.key_features() : 0));
    for (int i = 1; i < form.operands(); ++i) operand(form.keys, form.key_features());
    if (form.masked) add_mask();
    if (form.segmented) add_segments();
    if (form.biased) add_bias();
    if (form.dropout == 0) return;
    inputs_.push_back(memory_.allocate({{sizeof(PieceInfo)}, DType::u8}));
    *inputs_.back().as<PieceInfo>() = {.first = 3, .random_key = seed, .rank_first = 8};
  }

  /// Returns how many products the kernels took.
  int64_t expect_the_cpus_results() {
    const std::vector<Tensor> results = compare(Attention(form_));
    inputs_.insert(inputs_.end(), results.begin(), results.end());
    inputs_.push_back(memory_.random(results[0]));
    compare(AttentionGradient(form_));
    if (form_.biased) compare(AttentionBiasGradient(form_));
    return products_;
  }

 private:
  std::span<float> add_floats(int64_t count) {
    inputs_.push_back(memory_.random({{count}}));
    return {inputs_.back().as<float>(), static_cast<size_t>(count)};
  }

  int64_t stretch() const { return std::max<int64_t>(90, form_.keys * 3 / 8); }

  // Holes in some sequences, and stretches long enough to hide whole steps.
  void add_mask() {
    const std::span<float> mask = add_floats(form_.samples * form_.keys);
    for (int64_t i = 0; i < std::ssize(mask); ++i) {
      const bool hole = i / form_.keys % 2 == 1 && mask[i] < -1;
      mask[i] = hole || (i + seed_ * 37) / stretch() % 2 == 1 ? 0 : 1;
    }
  }
  void add_segments() {
    const std::span<float> segments = add_floats(form_.samples * form_.keys);
    for (int64_t i = 0; i < std::ssize(segments); ++i)
      segments[i] = static_cast<float>((i + seed_) / (stretch() - 15) % 3 - 1.0);
  }
  // Also some whole rows that are hidden or swallowed.
  void add_bias() {
    const std::span<float> bias = add_floats(form_.bias.product());
    for (int64_t i = 0; i < std::ssize(bias); ++i) {
      const int64_t row = i / form_.bias.key;
      if (bias[i] < -1 || row % 7 == 3) bias[i] = std::numeric_limits<float>::lowest();
      if (bias[i] > 1.5 || row % 7 == 5) bias[i] = -INFINITY;
    }
  }

  Call call_of(const AttentionOp& op) {
    Call call{.inputs = inputs_};
    for (const TensorType& type : op.infer(std::vector<TensorType>(inputs_.begin(), inputs_.end())))
      call.outputs.push_back(memory_.allocate(type));
    call.workspace = memory_.workspace(form_.query_rows() * kAttentionRowBytes);
    return call;
  }

  std::vector<Tensor> compare(const AttentionOp& op) {
    const Call emulated = call_of(op);
    for (const mma::Spec& spec : mma::specs_for(form_, op.pass, dtype_, architecture_)) {
      mma::Launch launch = mma::launch_for(spec, form_, emulated);
      for (size_t i = 0; i < launch.tensors.size(); ++i)
        std::memcpy(&launch.arguments.maps[i], &launch.tensors[i], sizeof(mma::TiledTensor));
      const mma::Emulation run =
          mma::emulate(spec, launch.blocks, memory_.parts(), seed_ % 3 == 1, [&] { mma::run_block(launch.arguments); });
      EXPECT_EQ(run.fault, "") << op.name();
      EXPECT_EQ(run.bank_conflicts, 0);
      products_ += run.products;
    }
    const Call expected = call_of(op);
    op.run_cpu(expected);
    for (size_t i = 0; i < expected.outputs.size(); ++i) {
      const std::vector<float> actual = floats_of(emulated.outputs[i]);
      const std::vector<float> right = floats_of(expected.outputs[i]);
      const float rounding = op.pass == AttentionPass::forward && i > 0 ? 1e-4F : dtype_ == DType::f16 ? 4e-3F : 3e-2F;
      // Element by element, since a norm would hide one wrong row among the many.
      const auto moderate = [](float x) { return std::abs(x) < 1e30F ? std::abs(x) : 0; };
      const float slack = rounding * std::max(0.1F, moderate(std::ranges::max(right, {}, moderate)));
      const auto close = [&](float a, float b) { return a == b || std::abs(a - b) <= slack; };
      const auto wrong = std::ranges::mismatch(actual, right, close);
      EXPECT_TRUE(wrong.in1 == actual.end()) << op.name() << "'s output " << i << " at " << wrong.in1 - actual.begin()
                                             << " is " << *wrong.in1 << ", not " << *wrong.in2;
    }
    return expected.outputs;
  }

  AttentionForm form_;
  DType dtype_;
  int architecture_;
  uint64_t seed_;
  EmulatedMemory memory_;
  std::vector<Tensor> inputs_;
  int64_t products_ = 0;
};

class EmulatedCard : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Architectures, EmulatedCard, ::testing::Values(75, 86, 90),
                         ::testing::PrintToStringParamName());

TEST_P(EmulatedCard, AttentionMatchesTheCpuWithCrossedOptions) {
  const uint64_t count = setting("SNUG_ATTENTION_CASES", 16);
  const uint64_t first = GetParam() == 75 ? count : GetParam() == 90 ? 2 * count : 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const AttentionForm form = CrossedAttention(seed).form();
    const DType dtype = GetParam() >= 80 && seed % 5 < 2 ? DType::bf16 : DType::f16;
    if (mma::obstacle(form, dtype, GetParam()).empty())
      EmulatedAttention(form, dtype, GetParam(), seed).expect_the_cpus_results();
  }
}

TEST_P(EmulatedCard, AttentionSkipsWhatTheMasksHide) {
  const auto products = [&](const std::function<void(AttentionForm&)>& change) {
    AttentionForm form{.samples = 1, .heads = 1, .queries = 512, .keys = 512, .head_size = 16, .scale = 0.25F};
    change(form);
    return static_cast<double>(EmulatedAttention(form, DType::f16, GetParam(), 0).expect_the_cpus_results());
  };
  const double all = products([](AttentionForm&) {});
  EXPECT_EQ(all, 9.0 * 512 * 512 * 16 / (16 * 8 * 8));
  EXPECT_LT(products([](AttentionForm& form) { form.causal = true; }), 0.6 * all);
  EXPECT_LT(products([](AttentionForm& form) { form.window = 16; }), 0.3 * all);
  EXPECT_LT(products([](AttentionForm& form) { form.masked = true; }), 0.9 * all);
  EXPECT_LT(products([](AttentionForm& form) { form.segmented = true; }), 0.8 * all);
}

TEST_P(EmulatedCard, EveryHeadHasKernelsThatFitTheSharedMemory) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    AttentionForm form = CrossedAttention(seed).form();
    for (form.head_size = 8; form.head_size <= kWidestHead; form.head_size += 8) {
      for (const AttentionPass pass : {AttentionPass::forward, AttentionPass::gradient, AttentionPass::bias_gradient}) {
        for (const mma::Spec& spec : mma::specs_for(form, pass, DType::f16, GetParam()))
          ASSERT_LE(spec.shared_bytes(), GetParam() == 75 ? 64_KiB : GetParam() == 90 ? 227_KiB : 99_KiB);
      }
    }
  }
}

}  // namespace
}  // namespace snug::testing
