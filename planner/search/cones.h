#pragma once

#include "snug/planner/search/random.h"
#include "snug/planner/search/timeline.h"

namespace snug::search {

/// Tasks to run again just before `reader`, so that a tensor need not live across the peak.
struct Cone {
  double score = 0;  // bytes of excess removed, per cost
  Run reader = Timeline::kEnd;
  std::vector<int> tasks;  // latest first, and then fetches
};

/// The ways in which one repair may differ from another.
struct ConeStyle {
  int longest = 64;
  double noise = 0;            // the spread of the random factor on each score
  double repeat_discount = 1;  // scales the cost of a task that is repeated later anyway
  int kept_ratio = 32;         // an input this many times smaller than the tensor is kept, not made again
  int patience = 12;           // cones in a row that may fail to set a new low for the excess
  int spared_task = -1;        // never starts a cone
};

class ConeFinder {
 public:
  ConeFinder(Timeline& timeline, Random& random);

  /// The best few cones for the present peak, best first, that start from no `barred` task. Valid until the next call.
  /// A scan of a large graph also leaves a shortlist, which serves the next calls for as long as the scan took.
  const std::vector<Cone>& find(int64_t budget, const ConeStyle& style, const std::vector<int>& barred);
  void forget_shortlist() { shortlist_.clear(); }
  /// Scales what a new fetch seems to cost. With infinity there are none.
  void price_fetches(double factor) { fetch_factor_ = factor; }

 private:
  using Lead = std::pair<double, int>;  // a cone's score when it was last grown, and its tensor

  void scan(const std::vector<int>& barred);
  void follow_leads(const std::vector<int>& barred);
  /// Grows a cone if the tensor crosses the peak unused. Returns its score, or 0 if that is not above `least`.
  double consider(int tensor, double least, const std::vector<int>& barred);
  double grow(int tensor, Run reader, double least);
  int64_t bytes_freed(int task, Run reader);
  bool revives(int tensor, Run reader) const;
  double added_cost(int task, Run reader) const;
  double score_to_beat() const;

  Timeline& timeline_;
  Random& random_;
  ConeStyle style_;
  double fetch_factor_ = 1;
  Run peak_ = Timeline::kEnd;
  int64_t excess_ = 0;
  std::vector<Cone> best_;
  std::vector<Lead> shortlist_;  // a heap
  double least_lead_ = 0;        // what is not on the shortlist scored less
  int64_t shortlist_deadline_ = 0;
  int crossing_task_ = -1;
  std::vector<std::pair<int, int64_t>> crossing_;  // that task's next readers' slots, and the bytes unread until each
  std::vector<int> tasks_;
  std::vector<int> fetches_;
  std::vector<int> frontier_;  // a heap of the writers of revived tensors
  int64_t cone_number_ = 0;
  std::vector<int64_t> seen_in_;        // by tensor: the last cone that read it
  std::vector<int64_t> queued_in_;      // by task: the last cone whose frontier held it
  std::vector<int64_t> revived_bytes_;  // by task, for that cone
};

/// Also drops the earlier runs that this leaves unread, which is how a first run moves later.
void insert_cone(Timeline& timeline, const std::vector<int>& tasks, Run reader);

}  // namespace snug::search
