#pragma once

#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/progress.h"
#include "snug/cli/scoring.h"
#include "snug/train/loop/run.h"

namespace snug::cli {

/// What the user sees of a training run, as text or as JSON.
class RunDisplay {
 public:
  RunDisplay(const Arguments& arguments, const Job& job, const Trainer& trainer, bool in_new_folder);

  /// Sets the options' callbacks.
  void attach(RunOptions& options);
  /// Prints the summary as text, or returns it as JSON.
  Json finish(const RunResult& result);

 private:
  void start(int64_t done);
  void show(const RunProgress& progress);
  void show(const EpochScore& score);
  /// For a decoder, the tokens that count in so many samples. Else their own number.
  double in_tokens(double samples) const;

  const Arguments& arguments_;
  const Job& job_;
  const Trainer& trainer_;
  bool in_new_folder_;
  Progress steps_;
  Progress scoring_;
  int64_t steps_shown_ = 0;
  int64_t samples_ = 0;
  int64_t tokens_ = 0;
  bool blamed_loader_ = false;
  Json epochs_ = Json::array();
};

}  // namespace snug::cli
