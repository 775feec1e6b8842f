#pragma once

#include "snug/planner/report/chart.h"
#include "snug/train/loop/run.h"

namespace snug {

/// Losses in bounded memory: their means over stretches, which double in length whenever there are too many.
struct Curve {
  std::vector<Point> points;
  int64_t stretch = 1;
  int64_t in_last_stretch = 0;

  void add(int64_t step, double loss);
};

/// What a run last wrote for one of its outputs, by which it knows the file again.
struct Written {
  int64_t aside = 0;  // see `aside_from`
  Bytes bytes = 0;
  std::optional<uint32_t> checksum;
};

/// What a run remembers of itself, in bounded memory. It travels in the state file.
struct History {
  Curve losses;
  Curve held_out_losses;
  int64_t scored_step = 0;
  /// The best score or the last one, as the run chooses.
  std::optional<EpochScore> kept;
  /// Whether that is the best, whose weights the state holds.
  bool holds_best = false;
  /// Whether it has ended well here, and whether it did with the weights that it wrote last.
  bool finished = false;
  bool wrote_final_weights = false;
  /// The checksum of the weights file that it started from, or 0 for none.
  std::optional<uint32_t> started_from;
  Written weights, log, curve;
  int64_t events_run = 0;  // see `EventLog::folder_of_run`; 0 if it has written none
  /// A state of version 1 has only a key for the name of the file with the best weights.
  std::optional<uint64_t> kept_in;

  std::string svg() const;

  std::string to_text() const;
  /// Throws an InputError that starts with the complaint for text that `to_text` of no release wrote.
  static History from_text(const std::string& text, const std::string& complaint);
};

}  // namespace snug
