#pragma once

#include <chrono>

#include "snug/train/files/event_log.h"
#include "snug/train/files/metrics_log.h"
#include "snug/train/files/outputs.h"
#include "snug/train/files/state_file.h"
#include "snug/train/loop/trainer_files.h"

namespace snug {

/// What the command adds to `RunOptions`.
struct RunExtras {
  /// They replace the state's, if there are any.
  std::string notes;
  /// Another file for the weights of a failed run whose own files cannot take them. Every rank calls it.
  std::function<std::filesystem::path()> last_resort;
};

/// Keeps a run's files up to date. Until the run has ended well, an output whose path holds an earlier file is written
/// beside it. Every rank makes the same calls, and rank 0 writes.
class RunFiles {
 public:
  /// Makes every check, and resumes from the state if there is one.
  RunFiles(Trainer& trainer, const Data& data, const RunOptions& options, bool keeps_best, RunExtras extras);

  void add_step(int64_t number, const Step& step);
  /// The weights as they are now are the best so far.
  void keep_best(const EpochScore& score);
  void add_score(const EpochScore& score);

  void save_progress();
  /// Saves all that it can before it throws the first failure. A run that has diverged saves no state, and puts back
  /// a finished one that it went on from.
  void save_unfinished(bool diverged);
  /// Saves, and puts each file in its place.
  void finish();

  /// The file with the best weights so far, or the last that were saved. Empty if there is none.
  std::filesystem::path saved_weights() const;
  /// "; the weights so far are in ..." and so on, or nothing.
  std::string describe_saved() const;

  /// Whether the weights to score and save are the moving average.
  bool averages() const { return PlanImpl::of(trainer_.plan()).request.options.ema > 0; }

  History history;

 private:
  struct Output {
    std::filesystem::path path;  // empty on the other ranks, and if the run has no such output
    int64_t aside = 0;

    std::filesystem::path place() const { return aside_from(path, aside); }
  };

  struct FinishedState {
    InputFile file;
    int64_t steps;
  };

  void resume();
  void find_best(const SafetensorsFile& state);
  void choose_places(bool goes_on);
  void check_room() const;
  void write_weights(const std::filesystem::path& path, const StoredSlots* stored) const;
  void save_weights(const StoredSlots* stored);
  void save_weights_elsewhere();
  void save_state(bool finished);
  void restore_finished_state();
  void draw();
  const StoredSlots* best() const { return history.holds_best ? &best_ : nullptr; }

  Trainer& trainer_;
  const TrainerFiles parts_;
  Peers& peers_;
  const StepPlan& plan_;
  const RunOptions& options_;
  bool keeps_best_;
  RunExtras extras_;
  WeightsInfo info_;
  StoredSlots best_;
  Output weights_, log_output_, curve_;
  std::optional<MetricsLog> log_;
  std::optional<EventLog> events_;
  std::chrono::steady_clock::time_point drawn_;
  bool has_saved_weights_ = false;
  std::optional<int64_t> saved_step_;
  std::optional<FinishedState> finished_state_;  // the one that this run goes on from
  std::string later_state_;
};

Paths outputs_of(const RunOptions& options);

/// `run_training` for a caller that has claimed the outputs on rank 0.
RunResult run_claimed(Trainer& trainer, const Data& data, const RunOptions& options, const RunExtras& extras);

}  // namespace snug
