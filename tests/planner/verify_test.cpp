#include "snug/planner/verify.h"

#include <algorithm>

#include "snug/planner/plan_impl.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

class Verifier : public ::testing::Test {
 protected:
  std::vector<Launch>& launches() { return plan_.step.programs[Phase::piece].launches; }
  std::vector<Launch>::iterator first(std::string_view op) {
    const Graph& graph = *plan_.step.programs[Phase::piece].graph;
    return std::find_if(launches().begin(), launches().end(),
                        [&](const Launch& l) { return graph.nodes()[l.node].op->name() == op; });
  }
  StepPlan& step() { return plan_.step; }
  std::string verdict(Bytes spare = 0) {
    return error_of<Error>([&] { verify(plan_.step, plan_.request.device, plan_.summary.arena_bytes + spare); });
  }

 private:
  PlanImpl plan_ = PlanImpl::of(make_plan(models::resnet18({.size = 32}), {}, open_device("cpu"),
                                          {.batch = 8, .recompute = false, .rewrite = false}));
};

TEST_F(Verifier, PassesASoundPlanOnlyWithinItsLimit) {
  EXPECT_EQ(verdict(), "no error");
  EXPECT_TRUE(contains(verdict(-1), "over its limit"));
}

TEST_F(Verifier, CatchesAReadOfAValueNeverMade) {
  launches().erase(first("conv2d"));
  EXPECT_TRUE(contains(verdict(), "reads something else"));
}

TEST_F(Verifier, CatchesALiveBufferOverwritten) {
  first("max_pool2d")->outputs[1] = first("conv2d")->outputs[0];
  EXPECT_TRUE(contains(verdict(), "reads something else"));
}

TEST_F(Verifier, CatchesUndeclaredInPlace) {
  first("max_pool2d")->outputs[0] = first("max_pool2d")->inputs[0];
  EXPECT_TRUE(contains(verdict(), "overwrites its input 0"));
}

TEST_F(Verifier, CatchesAStateWrittenTwice) {
  first("batch_norm_track")->retired.clear();
  launches().insert(first("batch_norm_track"), Launch(*first("batch_norm_track")));
  EXPECT_TRUE(contains(verdict(), "bn1: batch_norm_track reads something else"));
}

TEST_F(Verifier, CatchesAStateNeverWritten) {
  launches().erase(first("batch_norm_track"));
  EXPECT_TRUE(contains(verdict(), "writes state 0 times"));
}

TEST_F(Verifier, CatchesWritesOutsideTheProgramsPart) {
  for (const Bytes offset : {Bytes{0}, step().arena_bytes}) {
    first("conv2d")->outputs[0] = offset;
    EXPECT_TRUE(contains(verdict(), "outside its part"));
  }
}

TEST_F(Verifier, CatchesAShortWorkspace) {
  first("batch_norm_statistics")->workspace.bytes -= 1;
  EXPECT_TRUE(contains(verdict(), "lacks workspace"));
}

TEST_F(Verifier, CatchesOverlappingSlots) {
  step().slots[1].offset = step().slots[0].offset;
  EXPECT_TRUE(contains(verdict(), "misplaced"));
}

TEST(TransferVerifier, CatchesEachWayToMisplaceACopy) {
  const PlanImpl sound = PlanImpl::of(
      make_plan(models::resnet18(), {}, open_device("h100"), {.budget = Budget::minimum(), .recompute = false}));
  const auto verdict = [&](bool to_host, const std::function<void(Transfer&)>& spoil) {
    StepPlan step = sound.step;
    spoil(*std::ranges::find(step.programs[Phase::piece].transfers, to_host, &Transfer::to_host));
    return error_of<Error>([&] { verify(step, sound.request.device, step.arena_bytes); });
  };
  EXPECT_EQ(verdict(true, [](Transfer&) {}), "no error");
  EXPECT_TRUE(contains(verdict(true, [](Transfer& copy) { copy.first = 0; }), "copied from where it is not"));
  EXPECT_TRUE(contains(verdict(true, [](Transfer& copy) { ++copy.last; }), "still using"));
  EXPECT_TRUE(contains(verdict(true, [&](Transfer& copy) { copy.to += sound.step.host_bytes; }), "outside its part"));
  EXPECT_TRUE(contains(verdict(false, [](Transfer& copy) { ++copy.last; }), "reads something else"));
  EXPECT_TRUE(contains(verdict(false, [](Transfer& copy) { copy.from += kAlignment; }), "copied from where it is not"));
}

}  // namespace
}  // namespace snug::testing
