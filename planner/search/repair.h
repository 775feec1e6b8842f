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

  /// Ruin and recreate, on a timeline that fits: erases a few repeats, repairs, prunes, and leaves the cheapest it met.
  void improve(int64_t budget, int64_t work);

 private:
  bool insert_best_cone(int64_t budget, const ConeStyle& style, int64_t& excess);
  void prune_among(std::vector<Run>& runs, int64_t budget);
  void erase_if_fits(Run run, int64_t budget);
  void prune_near_edits(int64_t budget, const std::vector<Run>& repeats);
  int ruin(const std::vector<Run>& repeats);
  std::vector<Run> list_repeats();

  Timeline& timeline_;
  Random& random_;
  ConeFinder finder_;
  // What has hurt since the last progress. Free moves would otherwise undo each other forever.
  std::vector<int> barred_;
};

ConeStyle random_style(Random& random);

}  // namespace snug::search
