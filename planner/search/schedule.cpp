#include "snug/planner/search/schedule.h"

#include <algorithm>

#include "snug/planner/search/anneal.h"
#include "snug/planner/search/enumerate.h"
#include "snug/planner/search/fit.h"
#include "snug/planner/search/reorder.h"
#include "snug/planner/search/repair.h"

namespace snug::search {
namespace {

constexpr int64_t kScheduleWorkPerTask = 2'000'000;
constexpr int64_t kMostWork = 160'000'000;
constexpr int64_t kScheduleWalkPerPair = 80;
constexpr int kRepairRounds = 4;
constexpr int kPolishRounds = 3;

class Scheduler {
 public:
  Scheduler(const TaskGraph& graph, int64_t budget)
      : graph_(graph), budget_(budget), timeline_(graph, graph.given_order()), repairer_(timeline_, random_) {}

  /// Repair suits long chains and annealing suits wide graphs, so each gets fresh starts, and both polish the winner.
  std::optional<Order> run(int64_t work) {
    keep_if_best();
    for (int round = 0; round < kRepairRounds && !is_optimal(); ++round) {
      timeline_.assign(graph_.given_order());
      if (round % 2 == 0) tidy(timeline_);
      if (round == 1) descend(work / 16);
      if (fit_budget(timeline_, random_, budget_, work / 24)) improve(work / 12);
      keep_if_best();
      if (round > 0) continue;
      timeline_.assign(graph_.given_order());
      anneal_and_improve(work / 5, 1);
    }
    if (const std::optional<Order> order = fits() ? std::nullopt : enumerate_until_fit(graph_, budget_)) {
      timeline_.assign(*order);
      keep_if_best();
    }
    for (int round = 0; round < kPolishRounds && fits() && !is_optimal(); ++round) {
      timeline_.assign(best_);
      improve(work / 16);
      keep_if_best();
    }
    // A small graph is soon explored, so it gets many short walks from random orders, and a large one a few long ones.
    const int64_t walk = std::min(work / 6, kScheduleWalkPerPair * graph_.size() * graph_.size());
    for (int round = 0; timeline_.work() < work && !is_optimal(); ++round) {
      timeline_.assign(round % 4 < 2 ? best_ : random_order(graph_, random_));
      anneal_and_improve(walk, 2 * random_.factor(8));
    }
    return fits() ? std::optional(best_) : std::nullopt;
  }

 private:
  bool fits() const { return best_rank_.first == budget_; }
  bool is_optimal() const { return best_rank_ == std::pair(budget_, graph_.base_cost); }

  void keep_if_best() {
    const std::pair rank(std::max(timeline_.peak(), budget_), timeline_.cost());
    if (rank >= best_rank_) return;
    best_ = timeline_.order();
    best_rank_ = rank;
  }

  void improve(int64_t work) {
    repairer_.prune(budget_);
    repairer_.improve(budget_, work);
  }

  void anneal_and_improve(int64_t work, double heat) {
    if (is_optimal()) return;
    anneal(timeline_, random_, {.budget = budget_, .work = work, .heat = heat});
    if (fit_budget(timeline_, random_, budget_, work / 4)) improve(work / 4);
    keep_if_best();
  }

  /// Small steps reach some budgets that one leap does not.
  void descend(int64_t work) {
    for (const int64_t deadline = timeline_.work() + 2 * work;
         timeline_.peak() > budget_ && timeline_.work() < deadline;) {
      const int64_t step = std::max(budget_, timeline_.peak() - timeline_.peak() / 20 - 1);
      if (!fit_budget(timeline_, random_, step, work / 4)) return;
      repairer_.prune(step);
      repairer_.improve(step, work / 32);
    }
  }

  const TaskGraph& graph_;
  int64_t budget_;
  Random random_{1};
  Timeline timeline_;
  Repairer repairer_;
  Order best_;
  std::pair<int64_t, int64_t> best_rank_{INT64_MAX, INT64_MAX};  // the peak where over budget, then the cost
};

}  // namespace

std::optional<Order> schedule(const Problem& problem, int64_t budget, double effort) {
  const TaskGraph graph(problem);
  if (budget < graph.least_peak) return std::nullopt;
  const int64_t work = std::min(kMostWork, kScheduleWorkPerTask * graph.size());
  return Scheduler(graph, budget).run(static_cast<int64_t>(effort * work));
}

}  // namespace snug::search
