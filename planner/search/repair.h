#pragma once

#include "snug/planner/search/cones.h"

namespace snug::search {

/// Brings a timeline under a budget by adding repeats, and takes out those that it can do without.
class Repairer {
 public:
  Repairer(Timeline& timeline, Random& random) : timeline_(timeline), random_(random), finder_(timeline, random) {}

  /// Inserts cones at the peak until it fits. When it stalls, or passes `cost_limit` or the `deadline` of work, it goes
  /// back to where the excess was least.
  bool repair(int64_t budget, const ConeStyle& style, int64_t cost_limit = INT64_MAX, int64_t deadline = INT64_MAX);

  /// Erases repeats, dearest first, wherever the peak stays within the budget.
  void prune(int64_t budget);

  std::vector<Run> list_repeats();
  void price_fetches(double factor) { finder_.price_fetches(factor); }

  /// One round of ruin and recreate: erases a few of the `repeats`, repairs, and prunes. Returns whether the result is
  /// within both limits, and leaves it to the caller to commit or undo.
  bool recreate(int64_t budget, int64_t cost_limit, const std::vector<Run>& repeats);

  /// Many rounds, on a timeline that fits. It leaves the cheapest order that it met.
  void improve(int64_t budget, int64_t work);

 private:
  bool insert_best_cone(int64_t budget, const ConeStyle& style, int64_t& excess);
  void prune_among(std::vector<Run>& runs, int64_t budget);
  void erase_if_fits(Run run, int64_t budget);
  void prune_near_edits(int64_t budget, const std::vector<Run>& repeats);
  int ruin(const std::vector<Run>& repeats);

  Timeline& timeline_;
  Random& random_;
  ConeFinder finder_;
  // What has hurt since the last progress. Free moves would otherwise undo each other forever.
  std::vector<int> barred_;
};

ConeStyle random_style(Random& random);

}  // namespace snug::search
