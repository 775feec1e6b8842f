#include "snug/planner/search/anneal.h"

#include <algorithm>
#include <utility>

#include "snug/planner/search/cones.h"
#include "snug/planner/search/reorder.h"

namespace snug::search {
namespace {

constexpr int kStages = 400;
constexpr double kCooling = 0.99;          // per stage
constexpr double kFirstTemperature = 0.3;  // in mean task costs
constexpr double kFirstPrice = 0.1;        // of a mean tensor over the budget for one step, in mean task costs
constexpr int kMostDragged = 8;

class Annealer {
 public:
  Annealer(Timeline& timeline, Random& random, const AnnealOptions& options)
      : timeline_(timeline), graph_(timeline.graph()), random_(random), options_(options) {}

  void run() {
    timeline_.commit();
    excess_ = timeline_.excess(options_.budget);
    remember_if_best();
    const double task_cost = static_cast<double>(graph_.base_cost) / graph_.size();
    double tensor_bytes = 1;
    for (int tensor : graph_.largest_first) tensor_bytes += graph_.bytes[tensor];
    tensor_bytes /= std::max<size_t>(1, graph_.largest_first.size());
    temperature_ = options_.heat * kFirstTemperature * task_cost;
    byte_price_ = kFirstPrice * task_cost / tensor_bytes;
    const int64_t start = timeline_.work();
    for (int stage = 1; stage <= kStages && !is_solved(); ++stage) {
      bool has_fitted = excess_ == 0;
      while (timeline_.work() < start + options_.work * stage / kStages) {
        try_move();
        has_fitted = has_fitted || excess_ == 0;
      }
      temperature_ *= kCooling;
      // The best orders lie on the budget's edge, so the price keeps the walk there.
      byte_price_ *= has_fitted ? 0.95 : 1.02;
    }
    timeline_.assign(best_order_);
  }

 private:
  bool is_solved() const { return best_ == std::pair(options_.budget, graph_.base_cost); }

  void remember_if_best() {
    const std::pair rank(std::max(timeline_.peak(), options_.budget), timeline_.cost());
    if (rank >= best_) return;
    best_ = rank;
    best_order_ = timeline_.order();
    timeline_.add_work(timeline_.size());
  }

  void try_move() {
    timeline_.add_work(16);
    const int64_t cost = timeline_.cost();
    const double allowance = temperature_ * random_.exponential();
    if (!propose()) return;
    const double allowed_excess = excess_ + (allowance - (timeline_.cost() - cost)) / byte_price_;
    if (allowed_excess >= 0) {
      const auto enough = static_cast<int64_t>(std::min(allowed_excess, 0x1p62));
      const int64_t excess = timeline_.excess(options_.budget, enough);
      if (excess <= enough) {
        excess_ = excess;
        timeline_.commit();
        return remember_if_best();
      }
    }
    timeline_.undo();
  }

  bool propose() {
    const RunList& runs = timeline_.runs_of(random_.below(graph_.size()));
    const Run run = runs[random_.below(std::ssize(runs))];
    if (timeline_.can_erase(run) && random_.one_in(2)) {
      timeline_.erase_with_feeders(run);
      return true;
    }
    if (options_.may_repeat && random_.one_in(4)) return repeat_an_input(run);
    return shift(run);
  }

  /// Mostly between the run's sources and its readers; sometimes past them, dragging them along.
  bool shift(Run run) {
    const Run source = last_source(timeline_, run);
    const Run reader = first_reader(timeline_, run);
    const int low = source == Timeline::kEnd ? 0 : timeline_.slot(source) + 1;
    if (random_.one_in(3)) {
      const int row = timeline_.slot(Timeline::kEnd);
      const int reach = 1 + random_.below(std::max(1, row >> random_.below(6)));
      const int slot = random_.one_in(2) ? std::max(0, low - reach) : timeline_.slot(reader) + reach;
      return move_run(timeline_, run, timeline_.run_from(slot), kMostDragged);
    }
    return move_run(timeline_, run, timeline_.run_from(low + random_.below(timeline_.slot(reader) - low + 1)));
  }

  /// Makes one input of `reader` again just before it, with some of the dead tensors that this needs.
  bool repeat_an_input(Run reader) {
    const std::vector<int>& inputs = timeline_.node(reader).reads;
    if (inputs.empty()) return false;
    const int root = graph_.writer[inputs[random_.below(std::ssize(inputs))]];
    if (!graph_.nodes[root].repeatable) return false;
    const int depth = 1 + random_.below(1 << random_.below(5));
    cone_.assign(1, root);
    for (size_t i = 0; i < cone_.size(); ++i) {
      for (int tensor : graph_.nodes[cone_[i]].reads) {
        const int writer = graph_.writer[tensor];
        if (std::ssize(cone_) == depth || !graph_.nodes[writer].repeatable) continue;
        if (std::find(cone_.begin(), cone_.end(), writer) != cone_.end()) continue;
        const bool dead = timeline_.next_reader(tensor, timeline_.previous(reader)) == Timeline::kEnd;
        if (dead ? !random_.one_in(8) : random_.one_in(4)) cone_.push_back(writer);
      }
    }
    std::sort(cone_.rbegin(), cone_.rend());
    insert_cone(timeline_, cone_, reader);
    return true;
  }

  Timeline& timeline_;
  const TaskGraph& graph_;
  Random& random_;
  AnnealOptions options_;
  double temperature_ = 0;
  double byte_price_ = 0;
  int64_t excess_ = 0;
  std::vector<int> cone_;
  std::pair<int64_t, int64_t> best_{INT64_MAX, INT64_MAX};  // the peak where over budget, then the cost
  Order best_order_;
};

}  // namespace

void anneal(Timeline& timeline, Random& random, const AnnealOptions& options) {
  if (timeline.size() > 0) Annealer(timeline, random, options).run();
}

}  // namespace snug::search
