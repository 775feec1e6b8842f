#include "snug/planner/verify/verify.h"

#include <algorithm>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/random.h"
#include "tests/support/fixtures.h"
#include "tests/support/random_model.h"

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
  std::string verdict_beside(const std::function<void(StepPlan&)>& spoil) {
    StepPlan other = plan_.step;
    spoil(other);
    return error_of<Error>(
        [&] { verify(plan_.step, plan_.request.device, plan_.summary.arena_bytes, std::span(&other, 1)); });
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

TEST_F(Verifier, CatchesASlotMisalignedOrPastTheArena) {
  for (const Bytes offset : {step().slots.back().offset + 4, step().arena_bytes}) {
    step().slots.back().offset = offset;
    EXPECT_TRUE(contains(verdict(), "misplaced"));
  }
}

TEST_F(Verifier, CatchesAStateWithNoSlot) {
  step().slots.front().name = "another";
  EXPECT_TRUE(contains(verdict(), "conv1.weight has no slot"));
}

TEST_F(Verifier, CatchesASlotOfAnotherType) {
  step().slots.front().type.dtype = DType::f16;
  EXPECT_TRUE(contains(verdict(), "conv1.weight has no slot"));
}

TEST_F(Verifier, CatchesAMissingInput) {
  first("conv2d")->inputs.pop_back();
  EXPECT_TRUE(contains(verdict(), "wrong number of operands"));
}

TEST_F(Verifier, CatchesAMissingOutput) {
  first("max_pool2d")->outputs.pop_back();
  EXPECT_TRUE(contains(verdict(), "wrong number of operands"));
}

TEST_F(Verifier, CatchesAMisalignedBuffer) {
  first("batch_norm_statistics")->workspace.offset = round_up(step().states_end(), kAlignment) + 4;
  EXPECT_TRUE(contains(verdict(), "misaligned"));
}

TEST_F(Verifier, CatchesTwoOutputsInOnePlace) {
  first("max_pool2d")->outputs[1] = first("max_pool2d")->outputs[0];
  EXPECT_TRUE(contains(verdict(), "two things to one place"));
}

TEST_F(Verifier, CatchesDeclaredInPlaceAtAShift) {
  const Bytes input = first("relu")->inputs[0];
  first("relu")->outputs[0] = input - kAlignment >= step().states_end() ? input - kAlignment : input + kAlignment;
  EXPECT_TRUE(contains(verdict(), "overwrites its input 0"));
}

TEST_F(Verifier, CatchesAStateWrittenElsewhere) {
  first("batch_norm_track")->outputs[0] += kAlignment;
  EXPECT_TRUE(contains(verdict(), "writes a state elsewhere"));
}

TEST_F(Verifier, CatchesVariantsThatDoNotShareTheirMemory) {
  EXPECT_EQ(verdict_beside([](StepPlan&) {}), "no error");
  EXPECT_TRUE(contains(verdict_beside([](StepPlan& other) { other.arena_bytes += kAlignment; }), "do not share"));
  EXPECT_TRUE(contains(verdict_beside([](StepPlan& other) { other.host_bytes += kAlignment; }), "do not share"));
  EXPECT_TRUE(
      contains(verdict_beside([](StepPlan& other) { other.slots.back().offset += kAlignment; }), "do not share"));
}

TEST_F(Verifier, CatchesAFaultInAnotherVariant) {
  const auto drop_launches = [](StepPlan& other) { other.programs[Phase::piece].launches.clear(); };
  EXPECT_TRUE(contains(verdict_beside(drop_launches), "writes state 0 times"));
}

TEST_F(Verifier, CatchesAWriteOverAnotherVariantsLargerSlot) {
  const auto fill_arena = [](StepPlan& other) {
    Slot& last = other.slots.back();
    last.type = TensorType{{other.arena_bytes - last.offset}, DType::u8};
  };
  EXPECT_TRUE(contains(verdict_beside(fill_arena), "outside its part"));
}

// Each spoils one launch so that no plan could be right, or returns false if that launch lacks what it needs.
using Spoiler = std::function<bool(StepPlan&, std::vector<Launch>&, std::vector<Launch>::iterator, const Node&)>;

const std::map<std::string, Spoiler>& spoilers() {
  static const std::map<std::string, Spoiler> all{
      {"a shifted read", [](auto&, auto&, auto launch, auto&) { return (launch->inputs[0] += kAlignment) > 0; }},
      {"a misaligned write", [](auto&, auto&, auto launch, auto&) { return (launch->outputs[0] += 4) > 0; }},
      {"a write past the arena",
       [](auto& step, auto&, auto launch, auto&) { return (launch->outputs[0] = step.arena_bytes) > 0; }},
      {"a write over a weight",
       [](auto&, auto&, auto launch, auto&) { return std::exchange(launch->outputs[0], 0) > 0; }},
      {"no workspace", [](auto&, auto&, auto launch, auto&) { return std::exchange(launch->workspace.bytes, 0) > 0; }},
      {"a workspace over an input",
       [](auto&, auto&, auto launch, auto&) {
         launch->workspace.offset = launch->inputs[0];
         return launch->workspace.bytes > 0;
       }},
      {"a state not written",
       [](auto&, auto& launches, auto launch, const Node& node) {
         launches.erase(launch);
         return node.op->traits().writes_state;
       }},
      {"a state written twice",
       [](auto&, auto& launches, auto launch, const Node& node) {
         launches.insert(launch, Launch(*launch));
         return node.op->traits().writes_state;
       }},
      {"an input freed early",
       [](auto&, auto& launches, auto launch, auto&) {
         if (launch != launches.begin()) launch[-1].retired.push_back({launch->inputs[0], 1});
         return launch != launches.begin();
       }},
      {"a launch before its input is made",
       [](auto&, auto& launches, auto launch, const Node& node) {
         std::rotate(launches.begin(), launch, launch + 1);
         const Graph& graph = Graph::of(node.inputs[0]);
         return graph.producer(graph.storage(node.inputs[0])) != nullptr;
       }},
  };
  return all;
}

TEST(RandomVerifier, CatchesEachKindOfFaultAnywhere) {
  std::map<std::string, int> caught;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const PlanImpl sound =
        PlanImpl::of(make_plan(random_model(seed), {}, open_device("cpu"), {.batch = 64, .budget = Budget::minimum()}));
    for (const auto& [fault, spoil] : spoilers()) {
      for (uint64_t trial = 0; trial < 60; ++trial) {
        StepPlan step = sound.step;
        Program& piece = step.programs[Phase::piece];
        const auto place = static_cast<ptrdiff_t>(random_bits(random_key(seed, fault), trial) % piece.launches.size());
        if (!spoil(step, piece.launches, piece.launches.begin() + place,
                   piece.graph->nodes()[piece.launches[place].node]))
          continue;
        EXPECT_TRUE(
            contains(error_of<Error>([&] { verify(step, sound.request.device, step.arena_bytes); }), "invalid plan"))
            << fault << " at launch " << place << " of graph " << seed;
        ++caught[fault];
      }
    }
  }
  EXPECT_EQ(caught.size(), spoilers().size());
}

TEST(TransferVerifier, CatchesEachWayToMisplaceACopy) {
  const PlanImpl sound = PlanImpl::of(
      make_plan(models::resnet18(), {}, open_device("h100"), {.batch = 64, .budget = 900_MiB, .recompute = false}));
  const auto piece_verdict = [&](const std::function<void(Program&)>& spoil) {
    StepPlan step = sound.step;
    spoil(step.programs[Phase::piece]);
    return error_of<Error>([&] { verify(step, sound.request.device, step.arena_bytes); });
  };
  const auto verdict = [&](bool to_host, const std::function<void(Transfer&)>& spoil) {
    return piece_verdict(
        [&](Program& piece) { spoil(*std::ranges::find(piece.transfers, to_host, &Transfer::to_host)); });
  };
  EXPECT_EQ(verdict(true, [](Transfer&) {}), "no error");
  EXPECT_TRUE(contains(verdict(true, [](Transfer& copy) { copy.from += kAlignment; }), "copied from where it is not"));
  EXPECT_TRUE(contains(verdict(true, [](Transfer& copy) { copy.first = 0; }), "inside its program"));
  EXPECT_TRUE(contains(verdict(true, [](Transfer& copy) { ++copy.last; }), "still using"));
  EXPECT_TRUE(contains(verdict(true, [&](Transfer& copy) { copy.to += sound.step.host_bytes; }), "outside its part"));
  EXPECT_TRUE(contains(verdict(false, [](Transfer& copy) { ++copy.last; }), "reads something else"));
  EXPECT_TRUE(contains(verdict(false, [](Transfer& copy) { copy.from += kAlignment; }), "copied from where it is not"));
  EXPECT_TRUE(contains(verdict(true, [](Transfer& copy) { copy.to = copy.from; }), "within one side"));

  const auto start_after_the_end = [](Program& piece) {
    Transfer late = piece.transfers.front();
    late.first = late.last = static_cast<int>(piece.launches.size());
    piece.transfers.push_back(late);
  };
  EXPECT_TRUE(contains(piece_verdict(start_after_the_end), "inside its program"));
  const auto write_where_they_land = [](Program& piece) {
    for (const Transfer& copy : piece.transfers) {
      Region& workspace = piece.launches[copy.first].workspace;
      const Bytes bytes = type_of(copy.value).bytes();
      if (!copy.to_host() && workspace.bytes <= bytes) workspace = {copy.to, bytes};
    }
  };
  EXPECT_TRUE(contains(piece_verdict(write_where_they_land), "still using"));
}

TEST(TransferVerifier, CatchesAStreamedStateThatIsLostOrStale) {
  const PlanImpl sound = PlanImpl::of(plan_with_link(models::resnet18({.size = 32}), {}, open_device("cpu"),
                                                     {.batch = 2, .budget = Budget::minimum()}));
  const auto verdict = [&](bool to_host, const std::function<void(std::vector<Transfer>&, size_t)>& spoil) {
    StepPlan step = sound.step;
    std::vector<Transfer>& transfers = step.programs[Phase::piece].transfers;
    const auto state = std::ranges::find_if(transfers, [&](const Transfer& copy) {
      return copy.to_host() == to_host && Graph::of(copy.value).info(copy.value).state >= 0;
    });
    spoil(transfers, state - transfers.begin());
    return error_of<Error>([&] { verify(step, sound.request.device, step.arena_bytes); });
  };
  const auto drop = [](std::vector<Transfer>& all, size_t i) { all.erase(all.begin() + i); };
  ASSERT_GT(sound.summary.streamed_bytes, 0);
  EXPECT_TRUE(contains(verdict(true, drop), "never reaches its slot"));
  EXPECT_TRUE(contains(verdict(false, drop), "reads something else"));
  EXPECT_TRUE(contains(verdict(true, [](auto& all, size_t i) { all[i].to += kAlignment; }), "outside its slot"));
  EXPECT_TRUE(contains(verdict(true, [](auto& all, size_t i) { --all[i].first; }), "copied from where it is not"));
}

}  // namespace
}  // namespace snug::testing
