#pragma once

#include "snug/planner/report/chart.h"
#include "snug/train/loop/run.h"

namespace snug {

/// What a run remembers of itself, in bounded memory. It travels in the state file.
struct History {
  /// Mean losses over stretches of steps, which double in length whenever there are too many.
  std::vector<Point> losses;
  int64_t stretch = 1;
  std::vector<Point> held_out_losses;
  int64_t scored_step = 0;
  std::optional<EpochScore> kept;
  uint64_t kept_in = 0;  // a key for the file that has those weights
  Bytes log_bytes = 0;

  void add_loss(int64_t step, float loss);
  std::string svg() const;

  std::string to_text() const;
  /// Text that `to_text` did not write gives an empty history.
  static History from_text(const std::string& text);

 private:
  int64_t in_last_stretch_ = 0;
};

}  // namespace snug
