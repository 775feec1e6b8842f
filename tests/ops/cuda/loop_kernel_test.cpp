#include "snug/runtime/cuda/loop_kernel.h"

#include <fmt/format.h>

#include <set>
#include <string>
#include <vector>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/cuda/compiler.h"
#include "snug/runtime/ir/loop_op.h"
#include "tests/support/random_layouts.h"

namespace snug::testing {
namespace {

// Needs no GPU. Compiling them all would take minutes, so a kernel is compiled if it has a trait that no earlier had.
TEST(LoopKernels, NvrtcCompilesEveryKind) {
  std::vector<OpCase> cases = op_cases();
  for (uint64_t seed = 0; seed < 40; ++seed) cases.push_back(random_layout_case(seed));
  std::set<std::string> seen;
  int compiled = 0;
  for (const OpCase& op : cases) {
    const Plan plan = OpRun::plan(op, open_device("h100"), compiled % 2 ? Precision::fp16 : Precision::bf16);
    for (const Node& node : PlanImpl::of(plan).step.programs[Phase::piece].graph->nodes()) {
      const auto loop = node.op->traits().own_kernel ? nullptr : node.op->loop(types_of(node.inputs));
      if (!loop) continue;
      const cuda::LoopKernel kernel(*loop);
      const LoopSchedule& s = kernel.schedule;
      const size_t known = seen.size();
      seen.insert(fmt::format("{} {} {} {} {} {}", s.lanes > 1, s.flat, s.keeps_last, s.across >= 0, !loop->sum(),
                              s.workspace > 0));
      for (const Instruction& instruction : loop->code)
        seen.insert(fmt::format("primitive {}", static_cast<int>(instruction.kind)));
      for (const Read& read : loop->reads) {
        seen.insert(fmt::format("read {} {} {}", static_cast<int>(read.kind), read.parts.size() > 1,
                                static_cast<int>(s.lanes_of(*loop, read.parts))));
      }
      if (seen.size() == known) continue;
      EXPECT_EQ(error_of<Error>([&] { cuda::compile_cubin(kernel.source, ++compiled % 3 ? 90 : 75); }), "no error")
          << node.label();
    }
  }
  EXPECT_GT(compiled, 30);
}

TEST(LoopKernels, TensorsPastTwoBillionElementsGetWideIndices) {
  const std::vector<TensorType> inputs{{{1 << 20, 1 << 12}, DType::f16}, {{1 << 12}}};
  const std::vector<TensorType> outputs{inputs[0], inputs[1]};
  const Scalar product = operand_at(0) * operand_at(1);
  const cuda::LoopKernel kernel(*broadcast_loop(inputs[0], inputs, {product, product}, outputs));
  EXPECT_TRUE(contains(kernel.source, "using Index = u64"));
  EXPECT_FALSE(cuda::compile_cubin(kernel.source, 75).empty());
}

}  // namespace
}  // namespace snug::testing
