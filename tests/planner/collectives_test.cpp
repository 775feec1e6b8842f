#include <algorithm>

#include "snug/planner/plan_impl.h"
#include "snug/planner/verify/verify.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

using Kind = Collective::Kind;

Plan plan_for(PlanOptions options) {
  options.batch = 64;
  options.recompute = options.offload = false;
  return make_plan(models::resnet18({.size = 64}), AdamW{}, open_device("h100"), options);
}

TEST(Collectives, OneProcessHasNone) {
  const Plan plan = plan_for({.shard = Shard::always});
  for (const Program& program : PlanImpl::of(plan).step.programs) EXPECT_TRUE(program.collectives.empty());
  EXPECT_FALSE(plan.summary().sharded);
  EXPECT_EQ(plan.summary().peak_bytes, plan_for({}).summary().peak_bytes);
}

TEST(Collectives, SumGradientsInPlaceInBucketsDuringTheBackwardPass) {
  const Plan plan = plan_for({.ranks = 4, .shard = Shard::never});
  const Program& piece = PlanImpl::of(plan).step.programs[Phase::piece];
  Bytes summed = 0;
  Bytes early = 0;
  for (const Collective& collective : piece.collectives) {
    if (collective.kind != Kind::all_reduce) continue;
    EXPECT_LE(collective.parts.size(), 2);  // the loss lies apart
    for (const Region& part : collective.parts) {
      summed += part.bytes;
      if (collective.after < std::ssize(piece.launches) - 20) early += part.bytes;
    }
  }
  const auto gradients = static_cast<double>(plan.summary().breakdown.gradients);
  EXPECT_NEAR(static_cast<double>(summed) / gradients, 1, 0.001);
  EXPECT_GT(static_cast<double>(early) / gradients, 0.7);
  EXPECT_LE(piece.collectives.size(), 5);
}

TEST(Collectives, CostTimeByTheLink) {
  const auto summary = [](double rate) {
    return plan_for({.ranks = 4, .shard = Shard::never, .link_bytes_per_second = rate}).summary();
  };
  const PlanSummary slow = summary(1e8);
  const PlanSummary fast = summary(1e12);
  // A ring carries 3/4 of the gradients each way, twice.
  EXPECT_NEAR(slow.communication_ms, 1.5 * static_cast<double>(slow.breakdown.gradients) / 1e5, 5);
  EXPECT_LT(fast.communication_ms, 0.5);
  EXPECT_NEAR(slow.step_ms - slow.communication_ms, fast.step_ms - fast.communication_ms, 1e-6);
}

TEST(Sharding, DividesTheStateAndIsChosenWhereNothingElseFits) {
  const PlanSummary whole = plan_for({.budget = Budget::minimum(), .ranks = 8, .shard = Shard::never}).summary();
  const PlanSummary chosen = plan_for({.budget = whole.peak_bytes - 1, .ranks = 8}).summary();
  EXPECT_TRUE(chosen.sharded);
  EXPECT_EQ(whole.master_and_optimizer_bytes, 3 * whole.breakdown.gradients);
  EXPECT_LT(chosen.master_and_optimizer_bytes, whole.master_and_optimizer_bytes * 13 / 100);
  EXPECT_NEAR(static_cast<double>(chosen.weight_copy_bytes) / static_cast<double>(whole.breakdown.gradients), 0.5,
              0.02);
  EXPECT_TRUE(contains(error_of<BudgetError>([] { plan_for({.budget = 1_MiB, .ranks = 8, .shard = Shard::never}); }),
                       "with sharding"));
}

TEST(CollectiveVerifier, CatchesEachWayToMisplaceOne) {
  const PlanImpl sound = PlanImpl::of(plan_for({.ranks = 3, .shard = Shard::always}));
  using List = std::vector<Collective>;
  const auto verdict = [&](Phase phase, Kind kind, const std::function<void(List&, List::iterator)>& spoil) {
    StepPlan step = sound.step;
    List& all = step.programs[phase].collectives;
    spoil(all, std::ranges::find(all, kind, &Collective::kind));
    return error_of<Error>([&] { verify(step, sound.request.device, step.arena_bytes); });
  };
  const auto drop = [](List& all, auto one) { all.erase(one); };
  const auto scatter = [&](const auto& spoil) { return verdict(Phase::piece, Kind::reduce_scatter, spoil); };
  EXPECT_EQ(scatter([](List&, auto) {}), "no error");
  EXPECT_TRUE(contains(scatter(drop), " 0 times"));
  EXPECT_TRUE(contains(verdict(Phase::begin, Kind::all_reduce, drop), " 0 times"));
  EXPECT_TRUE(contains(verdict(Phase::piece, Kind::broadcast, drop), " 0 times"));
  EXPECT_TRUE(contains(scatter([](List& all, auto one) { all.push_back(Collective(*one)); }), " 2 times"));
  EXPECT_TRUE(contains(scatter([](List&, auto one) { --one->after; }), "touches a state"));
  EXPECT_TRUE(contains(scatter([](List&, auto one) { ++one->before; }), "inside its program"));
  EXPECT_TRUE(contains(scatter([](List&, auto one) { one->parts[0].bytes -= 4; }), "whole slots"));
  EXPECT_TRUE(contains(scatter([](List&, auto one) { one->kind = Kind::all_reduce; }), "does not suit"));
  EXPECT_TRUE(
      contains(verdict(Phase::update, Kind::all_gather, [](List&, auto one) { ++one->before; }), "touches a state"));
  EXPECT_TRUE(contains(scatter([](List&, auto one) { one->after = -1; }), "inside its program"));
  EXPECT_TRUE(contains(scatter([](List&, auto one) { one->before = one->after; }), "inside its program"));

  const auto start_late = [](List&, auto one) { one->parts[0] = {one->parts[0].offset + 4, one->parts[0].bytes - 4}; };
  EXPECT_TRUE(contains(scatter(start_late), "whole slots"));
  const auto span_two_slots = [&](List&, auto one) {
    const auto slot = std::ranges::find(sound.step.slots, one->parts[0].offset, &Slot::offset);
    one->parts[0].bytes = slot[1].region().end() - slot->offset;
    one->after = one->before - 1;
  };
  EXPECT_TRUE(contains(scatter(span_two_slots), "whole slots"));
  const auto add_needless = [&](List& all, auto one) {
    const Region unwritten = sound.step.slots_of(Role::statistic).front()->region();
    all.push_back(Collective{Kind::broadcast, {unwritten}, one->before - 1, one->before});
  };
  EXPECT_TRUE(contains(scatter(add_needless), " 1 times"));

  const auto sum_fp16 = [](List& all, auto) { all.back().kind = Kind::reduce_scatter; };
  EXPECT_TRUE(contains(verdict(Phase::update, Kind::all_gather, sum_fp16), "does not suit"));
  const auto turn_into = [](Kind kind) { return [kind](List&, auto one) { one->kind = kind; }; };
  EXPECT_TRUE(contains(scatter(turn_into(Kind::all_gather)), "the wrong way"));
  EXPECT_TRUE(contains(verdict(Phase::begin, Kind::all_reduce, turn_into(Kind::broadcast)), "the wrong way"));
}

TEST(CollectiveVerifier, CatchesASummedOutputThatStaysOnItsRank) {
  const Model model([](const Scope& s) {
    const Value y = linear(s / "fc", s.input("x", {4}), {.features = 2});
    return ModelResult{.outputs = {{"total", sum(y)}}, .losses = {{"loss", mean(y * y)}}};
  });
  StepPlan step =
      PlanImpl::of(make_plan(model, Sgd{}, open_device("h100"), {.batch = 4, .check = true, .ranks = 2})).step;
  const Bytes total = step.slots_of(Role::output).front()->offset;
  for (Collective& collective : step.programs[Phase::evaluate].collectives)
    std::erase_if(collective.parts, [&](const Region& part) { return part.offset == total; });
  EXPECT_TRUE(contains(error_of<Error>([&] { verify_collectives(step); }), "exchange total 0 times"));
}

TEST(CollectiveVerifier, CatchesAPartOnTheHost) {
  StepPlan step = PlanImpl::of(plan_for({.ranks = 2, .shard = Shard::never})).step;
  step.slots.back().offset = kHostBase;
  step.programs[Phase::piece].collectives.front().parts.push_back(step.slots.back().region());
  EXPECT_TRUE(contains(error_of<Error>([&] { verify_collectives(step); }), "whole slots"));
}

}  // namespace
}  // namespace snug::testing
