#include "snug/planner/search/ladder.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "snug/planner/search/fit.h"
#include "snug/planner/search/reorder.h"
#include "snug/planner/search/repair.h"

namespace snug::search {
namespace {

constexpr size_t kRungsPerFreshStart = 4;
constexpr int kMostPolished = 20'000;  // tasks
constexpr int kRungsInVain = 3;        // in a row, whose repeats take more memory than they free

/// It grows with a small graph, more slowly from about 600 tasks on, and hardly at all from 1,500.
int64_t work_for(int tasks) {
  const double slowing = 91e6 * std::cbrt(std::sqrt(tasks / 1500.0));
  return std::llround(std::min({120e3 * tasks, 55e6 + 24e3 * tasks, tasks > 1500 ? slowing : INFINITY}));
}

/// Each budget is 2.5% below the rung above, or up to 12.5% where every rung takes long.
int64_t steps_per_peak(int tasks) { return std::clamp<int64_t>(std::llround(1600 / std::sqrt(tasks + 1)), 8, 40); }

class LadderBuilder {
 public:
  LadderBuilder(const Problem& problem, uint64_t seed)
      : problem_(problem),
        graph_(problem),
        random_(seed),
        timeline_(graph_, graph_.given_order()),
        repairer_(timeline_, random_),
        work_(work_for(graph_.size())) {}

  /// Cones that only move runs are free too.
  Rung find_first() {
    lower_by_reordering(timeline_, random_, polishes() ? work_ / 10 : 0);
    for (Rung first = snapshot();; first = snapshot()) {
      repairer_.repair(next_budget(), {}, graph_.base_cost);
      if (timeline_.size() > graph_.size() || timeline_.peak() >= first.peak_bytes) return first;
      tidy(timeline_);
    }
  }

  std::vector<Rung> build(const Rung& first) {
    timeline_.assign(first.order);
    found_.push_back(first);
    descend();
    if (polishes()) ascend();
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
      rung.cost += problem_.tasks[task].cost * static_cast<double>(timeline_.runs_of(task).size());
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

  /// Goes back up with the rest of the work. A rung below, pruned, is often a better start than the one above was.
  void ascend() {
    double all_shares = 0;  // rungs with more repeats have more to gain
    for (size_t rung = 1; rung < found_.size(); ++rung) all_shares += 1 + repeats_in(found_[rung]);
    for (size_t rung = budgets_.size(); rung > 0; --rung) {
      const int64_t budget = budgets_[rung - 1];
      repairer_.prune(budget);
      if (snapshot().cost > found_[rung].cost) timeline_.assign(found_[rung].order);
      if ((budgets_.size() - rung) % kRungsPerFreshStart == 0) try_fresh_start(budget);
      repairer_.improve(budget, static_cast<int64_t>(0.5 * work_ * (1 + repeats_in(found_[rung])) / all_shares));
      tidy(timeline_);
      found_.push_back(snapshot());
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

Rung find_first_rung(const Problem& problem, uint64_t seed) { return LadderBuilder(problem, seed).find_first(); }

std::vector<Rung> build_ladder(const Problem& problem, const Rung& first, uint64_t seed) {
  return LadderBuilder(problem, seed).build(first);
}

std::vector<Rung> build_ladder(const Problem& problem) { return build_ladder(problem, find_first_rung(problem)); }

int64_t step_below(const Problem& problem, int64_t peak, int64_t parts) {
  const int64_t least = std::min(peak / 2, std::ssize(problem.tasks) * problem.bytes_per_run / 8);
  return peak - std::max(peak / parts, least) - 1;
}

}  // namespace snug::search
