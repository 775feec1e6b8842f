#include "snug/planner/search/fit.h"

#include <algorithm>

#include "snug/planner/search/anneal.h"
#include "snug/planner/search/reorder.h"
#include "snug/planner/search/repair.h"

namespace snug::search {
namespace {

constexpr int64_t kMostSlowdown = 8;    // past this nobody would wait for the step, or for the search
constexpr int64_t kFirstTryFactor = 8;  // one repair of a large graph takes more than all the retries may
constexpr int64_t kWalkWorkPerPair = 100;

int64_t cost_limit(const Timeline& timeline) { return kMostSlowdown * timeline.graph().base_cost; }

/// A repair that is under way may overrun a deadline, but on a large graph one alone could take minutes.
int64_t grace_after(const Timeline& timeline, int64_t deadline) { return deadline + 2 * (deadline - timeline.work()); }

Order without_repeats(const Order& order, int tasks) {
  std::vector<bool> seen(tasks);
  Order firsts;
  for (int task : order) {
    if (task >= tasks) continue;  // a fetch
    if (!seen[task]) firsts.push_back(task);
    seen[task] = true;
  }
  return firsts;
}

/// Drops the repeats in a random stretch that ends near the peak: an earlier choice there may be what holds it up.
void clear_near_peak(Timeline& timeline, Random& random) {
  const int reach = 1 + random.below(8 << random.below(4));
  Run run = timeline.peak_run();
  for (int i = random.below(reach); i > 0 && timeline.next(run) != Timeline::kEnd; --i) run = timeline.next(run);
  for (int i = 0; i < reach && run != Timeline::kEnd; ++i) {
    const Run earlier = timeline.previous(run);
    if (timeline.can_erase(run)) timeline.erase(run);
    run = earlier;
  }
}

/// Repairs in random styles. A deep model is over the budget in many places, so each try keeps what the last achieved.
bool retry_in_place(Timeline& timeline, Repairer& repairer, Random& random, int64_t budget, int64_t deadline) {
  Order lowest = timeline.order();
  int64_t lowest_peak = timeline.peak();
  const int64_t late = grace_after(timeline, deadline);
  while (timeline.work() < deadline) {
    const int64_t excess = timeline.excess(budget);
    if (random.one_in(2)) clear_near_peak(timeline, random);
    ConeStyle style = random_style(random);
    style.patience <<= random.below(4);
    if (repairer.repair(budget, style, cost_limit(timeline), late)) return true;
    if (timeline.peak() < lowest_peak) {
      lowest = timeline.order();
      lowest_peak = timeline.peak();
    }
    if (timeline.excess(budget) >= excess) timeline.undo();
    timeline.commit();
  }
  timeline.assign(lowest);
  return false;
}

bool retry_afresh(Timeline& timeline, Repairer& repairer, Random& random, int64_t budget, int64_t deadline) {
  Order lowest = timeline.order();
  int64_t lowest_peak = timeline.peak();
  const int64_t late = grace_after(timeline, deadline);
  const Order fresh = without_repeats(lowest, timeline.graph().size());
  while (timeline.work() < deadline) {
    timeline.assign(random.one_in(2) ? fresh : timeline.graph().given_order());
    if (repairer.repair(budget, random_style(random), cost_limit(timeline), late)) return true;
    if (timeline.peak() >= lowest_peak) continue;
    lowest = timeline.order();
    lowest_peak = timeline.peak();
  }
  timeline.assign(lowest);
  return false;
}

/// A walk that never fits freezes, so a small graph gets several short ones.
bool retry_by_annealing(Timeline& timeline, Random& random, int64_t budget, int64_t work) {
  const int64_t deadline = timeline.work() + work;
  const int64_t walk = std::min(work, kWalkWorkPerPair * timeline.size() * timeline.size());
  while (timeline.peak() > budget && timeline.work() < deadline) {
    anneal(timeline, random, {.budget = budget, .work = walk, .heat = 4 * random.factor(8)});
  }
  return timeline.peak() <= budget;
}

}  // namespace

bool fit_budget(Timeline& timeline, Random& random, int64_t budget, int64_t work) {
  Repairer repairer(timeline, random);
  timeline.commit();
  for (const ConeStyle& style : {ConeStyle{}, ConeStyle{.longest = 1024, .patience = 100}}) {
    if (repairer.repair(budget, style, cost_limit(timeline), timeline.work() + kFirstTryFactor * work)) return true;
    timeline.undo();
  }
  return retry_in_place(timeline, repairer, random, budget, timeline.work() + work * 6 / 10) ||
         retry_afresh(timeline, repairer, random, budget, timeline.work() + work * 2 / 10) ||
         retry_by_annealing(timeline, random, budget, work * 2 / 10);
}

void lower_by_reordering(Timeline& timeline, Random& random, int64_t work) {
  const int64_t deadline = timeline.work() + work;
  tidy(timeline);
  while (timeline.work() < deadline) {
    const int64_t peak = timeline.peak();
    const Order before = timeline.order();
    anneal(timeline, random, {.budget = peak - peak / 32 - 1, .work = work / 4, .may_repeat = false});
    // A sliver of memory is not worth an order that chance has shuffled.
    if (timeline.peak() >= peak - peak / 200) return timeline.assign(before);
    tidy(timeline);
  }
}

}  // namespace snug::search
