#pragma once

#include "snug/planner/variant.h"

namespace snug {

/// One way to split the batch, with a ladder of plans for each placing of the states. Rungs are searched and packed
/// only when asked for. A plan's memory is that of its fullest variant, and its time is the mean of theirs.
class Split {
 public:
  struct Rung {
    const Slots* slots = nullptr;
    std::vector<size_t> orders;  // a rung of each variant's own ladder
    double seconds = 0;
    double price = 0;  // the seconds, and more if it pins much of the host's memory
  };

  Split(const Request& request, int64_t piece_samples);
  /// From what `trace_steps` gave. It does not call the model.
  Split(const Request& request, int64_t piece_samples, std::vector<StepGraphs> graphs);
  Split(const Split&) = delete;
  Split& operator=(const Split&) = delete;

  const Tiling& tiling() const { return tiling_; }
  /// Of one sample of the largest image.
  Bytes image_bytes() const { return image_bytes_; }
  /// Names an op that the device cannot run at this size. Empty if there is none.
  const std::string& obstacle() const { return obstacle_; }
  /// Of the graph's own order with perfect packing. They need no search.
  Bytes plain_peak_bytes() const;
  double plain_seconds() const;
  /// No rung within the budget has a lower one. Infinite if none can fit. It needs no search.
  double least_price(Bytes budget) const;
  /// Of the graph's own order, as if the last micro-batch were not padded.
  double unpadded_seconds() const;
  /// What launching one micro-batch's kernels takes, however small it is.
  double launch_seconds() const;

  /// Whether `best_within` would have to call `search`.
  bool needs_search(Bytes budget);
  void search();
  /// It needs little search.
  Rung fastest();
  /// If one has a lower price than `to_beat`.
  std::optional<Rung> best_within(Bytes budget, double to_beat);
  /// Whether `refined_within` has anything to try.
  bool may_refine(Bytes budget, double to_beat) { return !bands_to_refine(budget, to_beat).empty(); }
  /// As `best_within`, from a costly search near the budget.
  std::optional<Rung> refined_within(Bytes budget, double to_beat);
  /// It leaves out the closer searches, which are for time.
  Rung smallest();
  Bytes peak_bytes(const Rung& rung, bool packed = true);

  /// Fills in the step and all of the summary that does not concern other plans.
  PlanImpl make_plan(const Rung& rung);

 private:
  struct Placing {
    Slots slots;
    double host_seconds = 0;
    double least_price = 0;
    Bytes least_bytes = 0;
    std::map<Closeness, std::vector<Rung>> rungs;  // by rising price
  };
  struct Band {
    Placing* placing;
    int number;
    double least_price;
  };

  std::optional<Rung> cheapest_within(Bytes budget, double to_beat, bool tight);
  bool fits(const Rung& rung, Bytes budget);
  Rung rung_of(const Placing& placing, const std::vector<size_t>& orders);
  const std::vector<Rung>& rungs(Placing& placing, Closeness closeness = {});
  double least_refined_price(const Placing& placing, int band, Bytes height);
  /// By rising price.
  std::vector<Band> bands_to_refine(Bytes budget, double to_beat);
  /// Of the rungs that the search of the lowest budgets adds.
  double least_tight_price(const Placing& placing);
  /// What all the variants need, given what each does.
  Needs together(const std::function<Needs(size_t variant)>& needs) const;
  Needs needs(const Rung& rung, bool packed);
  Bytes peak_bytes(const Slots& slots, const Needs& needs) const;
  size_t pieces() const { return split_batch(request_.rank_batch(), piece_samples_).size(); }
  double step_seconds(const std::function<double(size_t variant)>& piece_seconds) const;
  void describe(const Rung& rung, PlanImpl& plan);

  Request request_;
  int64_t piece_samples_;
  std::string coupling_;
  std::string obstacle_;
  Tiling tiling_;
  Bytes image_bytes_ = 0;
  Bytes fixed_overhead_bytes_;
  Variants variants_;
  std::vector<Placing> placings_;     // the first has nothing on the host
  double communication_seconds_ = 0;  // that nothing hides
  bool is_searched_ = false;
  std::optional<Rung> smallest_;
};

}  // namespace snug
