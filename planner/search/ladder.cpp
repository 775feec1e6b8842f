#include "snug/planner/search/ladder.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "snug/planner/search/fit.h"
#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/reorder.h"
#include "snug/planner/search/repair.h"

namespace snug::search {
namespace {

constexpr size_t kRungsPerFreshStart = 4;
constexpr int kMostPolished = 20'000;  // tasks
constexpr int kRungsInVain = 3;        // in a row, whose repeats take more memory than they free

/// It grows as the cube of a small graph, more slowly from 280 and from 600 tasks on, and hardly at all from 1,500.
int64_t work_for(int tasks) {
  const double slowing = 91e6 * std::cbrt(std::sqrt(tasks / 1500.0));
  const double per_task = std::clamp(1.5 * tasks * tasks, 15e3, 120e3);
  return std::llround(std::min({per_task * tasks, 55e6 + 24e3 * tasks, tasks > 1500 ? slowing : INFINITY}));
}

/// Each budget is 2.5% below the rung above, or up to 12.5% where every rung takes long.
int64_t steps_per_peak(int tasks) { return std::clamp<int64_t>(std::llround(1600 / std::sqrt(tasks + 1)), 8, 40); }

class LadderBuilder {
 public:
  LadderBuilder(const Problem& problem, uint64_t seed, double fetch_cost_per_byte = 0)
      : problem_(problem),
        fetch_cost_per_byte_(fetch_cost_per_byte),
        graph_(problem, fetch_cost_per_byte),
        random_(seed),
        timeline_(graph_, graph_.given_order()),
        repairer_(timeline_, random_),
        work_(work_for(graph_.size())) {}

  /// A step down may turn out to only move runs, which is free too.
  Rung find_first() {
    lower_by_reordering(timeline_, random_, polishes() ? work_ / 10 : 0);
    for (Rung first = snapshot();; first = snapshot()) {
      const int64_t budget = next_budget();
      repairer_.repair(budget, {}, 2 * graph_.base_cost, timeline_.work() + work_ / 2);
      const int64_t reached = std::max(budget, timeline_.peak());
      repairer_.prune(reached);
      if (polishes()) repairer_.improve(reached, work_ / 100);
      if (timeline_.size() > graph_.size() || timeline_.peak() >= first.peak_bytes) return first;
      tidy(timeline_);
    }
  }

  /// With so many more `walks` up and down.
  std::vector<Rung> build(const Rung& first, int walks) {
    timeline_.assign(first.order);
    found_.push_back(first);
    descend();
    if (!polishes() || budgets_.empty()) return undominated();
    // Where a walk ends up is settled early, so several short ones find more than a long one.
    for (int walk = 0; walk < walks; ++walk) {
      ascend(work_ / 40);
      descend_again(walk % 2 == 0);
    }
    ascend(walks > 0 ? work_ / 4 : work_ / 2);
    return undominated();
  }

 private:
  /// In a larger graph, all the work would be a few random moves among thousands of repeats.
  bool polishes() const { return graph_.size() <= kMostPolished; }
  int64_t repeats_in(const Rung& rung) const { return std::ssize(rung.order) - graph_.size(); }

  int64_t next_budget() {
    return std::max(graph_.least_peak, step_below(problem_, timeline_.peak(), steps_per_peak(graph_.size())));
  }

  Rung snapshot() {
    Rung rung{timeline_.order(), timeline_.peak(), 0};
    // Summed by task, so that rounding does not depend on the order.
    for (int task = 0; task < graph_.size(); ++task) {
      for (Run run : timeline_.runs_of(task)) {
        rung.cost += timeline_.is_fetch(run)
                         ? fetch_cost_per_byte_ * static_cast<double>(graph_.nodes[task].written_bytes)
                         : problem_.tasks[task].cost;
      }
    }
    return rung;
  }

  /// Starts each rung from the one above, with little search, until the peak stops falling.
  void descend() {
    const int64_t deadline = work_ * 3;  // a very deep model could go on trading time for memory for minutes
    int64_t work_for_misses = work_ * 3 / 10;
    const auto all_bytes = [&] { return timeline_.peak() + timeline_.size() * problem_.bytes_per_run; };
    int64_t least_bytes = all_bytes();
    for (int in_vain = 0; in_vain < kRungsInVain && timeline_.peak() > graph_.least_peak && work_for_misses > 0 &&
                          timeline_.work() < deadline;) {
      const int64_t peak = timeline_.peak();
      const int64_t start = timeline_.work();
      const int64_t budget = next_budget();
      if (!fit_budget(timeline_, random_, budget, work_ / 16)) work_for_misses -= timeline_.work() - start;
      if (timeline_.peak() == peak) continue;
      const int64_t reached = std::max(budget, timeline_.peak());
      repairer_.prune(reached);
      if (polishes()) repairer_.improve(reached, work_ / 500);
      tidy(timeline_);
      found_.push_back(snapshot());
      budgets_.push_back(reached);
      in_vain = all_bytes() < least_bytes ? 0 : in_vain + 1;
      least_bytes = std::min(least_bytes, all_bytes());
    }
  }

  const Rung& best_within(int64_t budget) const {
    return *std::ranges::min_element(
        found_, {}, [&](const Rung& rung) { return std::pair(std::max(rung.peak_bytes, budget), rung.cost); });
  }

  void polish(int64_t budget, int64_t work) {
    repairer_.improve(budget, work);
    tidy(timeline_);
    found_.push_back(snapshot());
  }

  /// A rung below, pruned, is often a better start than the one above was.
  void ascend(int64_t work) {
    std::vector<int64_t> shares;  // rungs with more repeats have more to gain
    shares.reserve(budgets_.size());
    for (const int64_t budget : budgets_) shares.push_back(1 + repeats_in(best_within(budget)));
    const int64_t all_shares = std::accumulate(shares.begin(), shares.end(), int64_t{0});
    timeline_.assign(best_within(budgets_.back()).order);
    for (size_t rung = budgets_.size(); rung-- > 0;) {
      const int64_t budget = budgets_[rung];
      repairer_.prune(budget);
      if (const Rung& best = best_within(budget); snapshot().cost > best.cost) timeline_.assign(best.order);
      if ((budgets_.size() - 1 - rung) % kRungsPerFreshStart == 0) try_fresh_start(budget);
      polish(budget, work * shares[rung] / all_shares);
    }
  }

  /// Between the first walk's budgets. Unless it goes `alone`, it takes over from a rung that is clearly better.
  void descend_again(bool alone) {
    constexpr double kClearly = 1.02;
    const double shift = random_.unit();
    timeline_.assign(found_.front().order);
    for (size_t rung = 0; rung < budgets_.size(); ++rung) {
      const int64_t gap = rung > 0 && rung + 1 < budgets_.size() ? budgets_[rung - 1] - budgets_[rung] : 0;
      const int64_t budget = budgets_[rung] + std::llround(shift * static_cast<double>(gap));
      const bool fits = fit_budget(timeline_, random_, budget, work_ / 300);
      if (!fits && alone) return;
      if (fits) repairer_.prune(budget);
      const Rung& best = best_within(budget);
      if (!fits || (!alone && snapshot().cost > kClearly * best.cost)) timeline_.assign(best.order);
      polish(budget, work_ / 700);
    }
  }

  /// One leap from the first rung owes nothing to the choices that suited the rungs between.
  void try_fresh_start(int64_t budget) {
    if (work_on_fresh_starts_ > work_ / 4) return;
    const int64_t start = timeline_.work();
    const Order order = timeline_.order();
    const int64_t cost = timeline_.cost();
    timeline_.assign(found_.front().order);
    const bool fits = repairer_.repair(budget, random_style(random_), 2 * cost, start + work_ / 4);
    if (fits) repairer_.prune(budget);
    if (!fits || timeline_.cost() >= cost) timeline_.assign(order);
    work_on_fresh_starts_ += timeline_.work() - start;
  }

  std::vector<Rung> undominated() {
    std::vector<Rung> rungs{found_.front()};
    const auto rank = [](const Rung& rung) { return std::tuple(rung.cost, rung.peak_bytes, rung.order.size()); };
    std::stable_sort(found_.begin(), found_.end(), [&](const Rung& a, const Rung& b) { return rank(a) < rank(b); });
    for (Rung& rung : found_) {
      if (rung.peak_bytes < rungs.back().peak_bytes) rungs.push_back(std::move(rung));
    }
    return rungs;
  }

  const Problem& problem_;
  double fetch_cost_per_byte_;
  TaskGraph graph_;
  Random random_;
  Timeline timeline_;
  Repairer repairer_;
  int64_t work_;
  int64_t work_on_fresh_starts_ = 0;
  std::vector<Rung> found_;
  std::vector<int64_t> budgets_;  // of the rungs after the first
};

}  // namespace

double cost_of(const Problem& problem, const Order& order) {
  double cost = 0;
  for (const int task : order) cost += problem.tasks[task].cost;
  return cost;
}

Rung rung_of(const Problem& problem, Order order) {
  const double cost = cost_of(problem, order);
  const int64_t peak = peak_of(problem, order);
  return {std::move(order), peak, cost};
}

Rung find_first_rung(const Problem& problem, uint64_t seed) { return LadderBuilder(problem, seed).find_first(); }

std::vector<Rung> build_ladder(const Problem& problem, const Rung& first, uint64_t seed) {
  return LadderBuilder(problem, seed).build(first, 0);
}

std::vector<Rung> build_ladder(const Problem& problem) { return build_ladder(problem, find_first_rung(problem)); }

const Rung& tight_start(const std::vector<Rung>& ladder) {
  return *std::ranges::find_if(ladder,
                               [&](const Rung& rung) { return 2 * rung.peak_bytes <= 5 * ladder.back().peak_bytes; });
}

std::vector<TightRung> find_tight_rungs(const Problem& problem, const Rung& start, double cost_per_byte,
                                        uint64_t seed) {
  constexpr double kExposedTrips = 1.5;  // of the two that a tensor makes
  constexpr int kMostWalks = 2;
  const auto tasks = static_cast<int>(problem.tasks.size());
  std::vector<TightRung> rungs;
  LadderBuilder builder(problem, ~seed, kExposedTrips * cost_per_byte);
  for (Rung& rung : builder.build(start, std::min(kMostWalks, tasks / 80))) {
    std::erase_if(rung.order, [&](int node) { return node >= tasks; });
    rungs.push_back({rung_of(problem, std::move(rung.order)), rung.peak_bytes});
  }
  return rungs;
}

int tight_searches_for(const Problem& problem) {
  const auto tasks = static_cast<int>(problem.tasks.size());
  return tasks == 0 || tasks > 1000 ? 0 : std::clamp(tasks / 100, 1, 4);
}

int64_t step_below(const Problem& problem, int64_t peak, int64_t parts) {
  const int64_t least = std::min(peak / 2, std::ssize(problem.tasks) * problem.bytes_per_run / 8);
  return peak - std::max(peak / parts, least) - 1;
}

}  // namespace snug::search
