#pragma once

#include "snug/planner/same_model.h"
#include "snug/planner/split.h"

namespace snug {

/// The budget in bytes, unless it is the minimum or no limit, which follow from the plans.
std::optional<Bytes> fixed_budget(const Budget& budget, const DeviceProfile& device);

/// Every plan for a request, whatever its budget: the allowed splits of the batch, and the rungs of each. The set does
/// not depend on the budget, so more budget is never refused, and never slower unless it pins less on the host.
class Chooser {
 public:
  /// Throws InputError for a model or options that make no sense.
  explicit Chooser(Request request);
  Chooser(const Chooser&) = delete;
  Chooser& operator=(const Chooser&) = delete;

  /// Does on two cores what `minimum_bytes` and `choose` would do in turn.
  void search_ahead(std::optional<Bytes> budget);
  /// Does not call the model, so several choosers may work on it at once.
  Bytes minimum_bytes();
  /// Of the fastest plan that the options allow.
  Bytes fastest_bytes();
  /// The fastest plan within a budget that is no less than the minimum, verified. It drops each split that loses,
  /// as a budget on the CPU covers planning too, unless it will be asked `again`.
  PlanImpl choose(Bytes budget, bool again = false);

 private:
  Bytes own_minimum_bytes();
  PlanImpl choose_own(Bytes budget, bool again);
  /// Sizes between the coarsest and the finest are traced only once a budget calls for them.
  bool may_split(int64_t piece_samples);
  /// Compiles the splits of these sizes side by side. One that has no graphs yet is traced first.
  void compile(std::map<int64_t, std::vector<StepGraphs>> traced);
  Split& split(int64_t piece_samples);

  Request request_;
  std::optional<SameModel> traces_;
  std::vector<int64_t> piece_sizes_;  // falling, and empty if only strips can run
  std::string size_coupling_;         // what is another op or shape at the finest of them, or at one asked for
  std::map<int64_t, std::unique_ptr<Split>> splits_;
  std::optional<Bytes> own_minimum_;
  std::optional<Split> strips_;       // of large pictures, if the choice is the planner's
  std::unique_ptr<Chooser> sharded_;  // the rival of these, if the choice is the planner's
};

}  // namespace snug
