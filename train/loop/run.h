#pragma once

#include <optional>

#include "snug/train/loop/loops.h"

namespace snug {

struct RunProgress {
  int64_t step = 0;  // from 1, resumed steps included
  int64_t total_steps = 0;
  Step latest;
  /// The share of the time so far in which the device stood idle for want of a batch.
  double loader_share = 0;
};

/// The held-out data's score at the end of an epoch, or of the run.
struct EpochScore {
  int64_t epoch = 0;  // from 1
  int64_t step = 0;
  Metrics metrics;
};

struct RunOptions {
  /// The whole run's length, resumed steps included. `steps` wins if it is given.
  int64_t epochs = 1;
  std::optional<int64_t> steps;
  bool shuffle = true;

  /// Gets the best epoch's weights, by accuracy, mean IoU or mAP. With `steps`, or with no validation data, it
  /// gets the last ones. With `PlanOptions::ema` it is their average that is scored and saved. An earlier file here, or
  /// at `log` or `curve`, is replaced only when the run has ended well; until then the run writes
  /// "NAME.unfinished.EXT".
  std::filesystem::path weights;
  WeightsInfo info;
  /// The run resumes from this file if it exists. It saves there now and then, and when it ends, is cancelled or fails.
  std::filesystem::path state;
  /// By default a minute, or so long that saving takes a twenty-fifth of the time.
  std::optional<double> seconds_between_saves;
  /// A row for each step and score: CSV if the name ends in ".csv" in any case, and else JSON lines.
  std::filesystem::path log;
  /// An SVG picture of the loss, drawn again as the run goes on.
  std::filesystem::path curve;

  /// All are called on the caller's thread, and on every rank.
  std::function<void(int64_t resumed_steps)> on_start;
  std::function<void(const RunProgress&)> on_step;
  std::function<void(int64_t done, int64_t batches)> on_scoring;
  std::function<void(const EpochScore&)> on_score;
  /// Asked after each batch. Once it says yes on any rank, the run finishes its step, saves and returns.
  std::function<bool()> cancelled;

  /// Ends the run once so many epochs in a row have not beaten the best one. 0 never does.
  int64_t patience = 0;
  /// A folder that gets each step and score as TensorBoard's events.
  std::filesystem::path tensorboard;
};

struct RunResult {
  TrainingTime time;  // of this call's steps
  bool cancelled = false;
  /// That of the weights which `RunOptions::weights` gets.
  std::optional<EpochScore> score;
  /// Where those weights are, on rank 0: `RunOptions::weights`, unless a cancelled run spared an earlier file there.
  std::filesystem::path weights;
  bool out_of_patience = false;
};

/// How many steps the whole run has, which a cosine schedule needs to know. `sizes` are the model's, if it has several.
int64_t total_steps(const RunOptions& options, const Dataset& data, int64_t batch,
                    const std::vector<Size2>& sizes = {});

/// Trains on `data.train`, scores `data.held_out` after each epoch in the same arena, and keeps the files up to date.
/// Of several ranks only rank 0 writes them, but all read the state when they resume. A run that diverges throws an
/// Error, and saves no state of that. The text of an error says where the work so far is.
RunResult run_training(Trainer& trainer, const Data& data, const RunOptions& options = {});

}  // namespace snug
