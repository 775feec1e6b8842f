#include "snug/planner/search/repair.h"

#include <algorithm>

namespace snug::search {
namespace {

constexpr int kMostRuined = 6;
constexpr int kPrunedAtRandom = 4;
constexpr double kFirstHeat = 0.15;

}  // namespace

ConeStyle random_style(Random& random) {
  ConeStyle style;
  style.longest = 4 << random.below(7);
  style.noise = random.one_in(2) ? 2 : 0.3;
  style.repeat_discount = random.one_in(2) ? 1 : 0.2;
  style.kept_ratio = 4 << (3 * random.below(4));
  return style;
}

bool Repairer::repair(int64_t budget, const ConeStyle& style, int64_t cost_limit, int64_t deadline) {
  int64_t excess = timeline_.excess(budget);
  int64_t least_excess = excess;
  size_t edits_at_least = timeline_.edits().size();
  barred_.clear();
  finder_.forget_shortlist();
  for (int stalled = 0; excess > 0; ++stalled) {
    if (stalled > style.patience || timeline_.cost() > cost_limit || timeline_.work() > deadline ||
        !insert_best_cone(budget, style, excess)) {
      timeline_.undo(edits_at_least);
      return false;
    }
    if (excess >= least_excess) continue;
    least_excess = excess;
    edits_at_least = timeline_.edits().size();
    barred_.clear();
    stalled = 0;
  }
  return true;
}

/// A score sees the peak alone, so take the first cone that also helps overall, or else the one that hurts least.
bool Repairer::insert_best_cone(int64_t budget, const ConeStyle& style, int64_t& excess) {
  const size_t kept = timeline_.edits().size();
  const Cone* mildest = nullptr;
  int64_t mildest_excess = INT64_MAX;
  for (const Cone& cone : finder_.find(budget, style, barred_)) {
    insert_cone(timeline_, cone.tasks, cone.reader);
    const int64_t after = timeline_.excess(budget, mildest_excess);
    if (after < excess) {
      excess = after;
      return true;
    }
    timeline_.undo(kept);
    if (after >= mildest_excess) continue;
    mildest = &cone;
    mildest_excess = after;
  }
  if (mildest == nullptr) return false;
  insert_cone(timeline_, mildest->tasks, mildest->reader);
  excess = mildest_excess;
  barred_.push_back(timeline_.graph().task_of(mildest->tasks[0]));
  return true;
}

std::vector<Run> Repairer::list_repeats() {
  std::vector<Run> repeats;
  for (Run run = timeline_.next(Timeline::kEnd); run != Timeline::kEnd; run = timeline_.next(run)) {
    if (timeline_.runs_of(timeline_.task(run))[0] != run) repeats.push_back(run);
  }
  timeline_.add_work(timeline_.size());
  return repeats;
}

void Repairer::prune(int64_t budget) {
  // A move can leave a first run unread, and first runs are not among the repeats.
  for (int task = timeline_.graph().size(); task-- > 0;) {
    const Run first = timeline_.runs_of(task)[0];
    if (timeline_.is_idle(first)) erase_if_fits(first, budget);
  }
  std::vector<Run> repeats = list_repeats();
  prune_among(repeats, budget);
}

void Repairer::prune_among(std::vector<Run>& runs, int64_t budget) {
  std::erase_if(runs, [&](Run run) { return !timeline_.exists(run); });
  const auto rank = [&](Run run) { return std::pair(timeline_.node(run).cost, timeline_.slot(run)); };
  std::sort(runs.begin(), runs.end(), [&](Run a, Run b) { return rank(a) > rank(b); });
  runs.erase(std::unique(runs.begin(), runs.end()), runs.end());
  for (Run run : runs) {
    if (timeline_.exists(run) && timeline_.can_erase(run)) erase_if_fits(run, budget);
  }
}

void Repairer::erase_if_fits(Run run, int64_t budget) {
  const size_t kept = timeline_.edits().size();
  timeline_.erase_with_feeders(run);
  if (timeline_.peak() > budget) timeline_.undo(kept);
}

/// Trying every repeat would take most of a round, and few of them can have become needless.
void Repairer::prune_near_edits(int64_t budget, const std::vector<Run>& repeats) {
  std::vector<Run> suspects;
  for (const Timeline::Edit& edit : timeline_.edits()) {
    if (!edit.inserted) continue;
    const RunList& siblings = timeline_.runs_of(timeline_.graph().task_of(edit.node));
    suspects.insert(suspects.end(), siblings.begin() + 1, siblings.end());
  }
  for (int i = 0; i < kPrunedAtRandom; ++i) suspects.push_back(repeats[random_.below(std::ssize(repeats))]);
  prune_among(suspects, budget);
}

/// Erases repeats that are either neighbours or scattered, and returns the task of one.
int Repairer::ruin(const std::vector<Run>& repeats) {
  const bool neighbours = random_.one_in(2);
  int index = random_.below(std::ssize(repeats));
  const int task = timeline_.task(repeats[index]);
  for (int left = 1 + random_.below(1 + random_.below(kMostRuined)); left > 0; --left) {
    const Run run = repeats[index];
    if (timeline_.exists(run) && timeline_.can_erase(run)) timeline_.erase_with_feeders(run);
    index = neighbours ? (index + 1) % std::ssize(repeats) : random_.below(std::ssize(repeats));
  }
  return task;
}

bool Repairer::recreate(int64_t budget, int64_t cost_limit, const std::vector<Run>& repeats) {
  const int64_t cost = timeline_.cost();
  ConeStyle style = random_style(random_);
  const int ruined_task = ruin(repeats);
  if (random_.one_in(2)) style.spared_task = ruined_task;
  if (!repair(budget, style, cost_limit + cost - timeline_.cost())) return false;
  prune_near_edits(budget, repeats);
  return timeline_.cost() <= cost_limit;
}

void Repairer::improve(int64_t budget, int64_t work) {
  const int64_t deadline = timeline_.work() + work;
  timeline_.commit();
  std::vector<Run> repeats = list_repeats();
  Order best = timeline_.order();
  int64_t best_cost = timeline_.cost();
  while (!repeats.empty() && timeline_.work() < deadline) {
    const int64_t cost = timeline_.cost();
    // Early rounds may end a little dearer, by a share of what a repeat costs, to get out of a local minimum.
    const double repeat_cost = static_cast<double>(cost - timeline_.graph().base_cost) / std::ssize(repeats);
    const double heat = kFirstHeat * repeat_cost * (deadline - timeline_.work()) / work;
    const int64_t allowed = cost + static_cast<int64_t>(heat * random_.exponential());
    if (!recreate(budget, allowed, repeats)) {
      timeline_.undo();
      continue;
    }
    if (timeline_.cost() < best_cost) {
      prune(budget);
      best = timeline_.order();
      best_cost = timeline_.cost();
    }
    timeline_.commit();
    repeats = list_repeats();
  }
  if (timeline_.cost() > best_cost) timeline_.assign(best);
}

}  // namespace snug::search
