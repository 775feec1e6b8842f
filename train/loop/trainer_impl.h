#pragma once

#include <deque>
#include <mutex>

#include "snug/train/data/feed.h"
#include "snug/train/files/state_file.h"
#include "snug/train/loop/pace_feed.h"
#include "snug/train/loop/startup.h"
#include "snug/train/loop/step_results.h"
#include "snug/train/loop/trainer_files.h"

namespace snug {

/// What stands behind a Trainer: it takes a batch through the plan's programs.
class Trainer::Impl {
 public:
  using Runner = std::function<void(Phase, bool last)>;

  Impl(Startup started, uint64_t seed);
  void initialise(const std::optional<SafetensorsFile>& weights, const TrainerOptions& options);

  const PlanImpl& whole() const { return PlanImpl::of(startup.plan); }
  // These are of the last batch's variant.
  const StepPlan& running() const { return whole().step_of(variant); }
  Executor& executor() { return executors[variant]; }

  // Runs begin, then `body` for each piece, and then the update if asked.
  void run_batch(const Batch& batch, Phase body, bool update, const Runner& run);
  Step step(const Batch& batch, const Runner& run);
  Evaluation evaluate(const Batch& batch);
  void use_average(bool use);
  void expect_own_weights() const;
  const Slot& find(std::initializer_list<Role> roles, const std::string& name, const char* kind) const;

  // An output with one entry for each sample is cut to the last batch's.
  Array read_output(const Slot& slot) const;

  std::mutex mutex;
  Startup startup;
  Peers& peers;
  const StepPlan& plan;  // the first variant's, which serves for all that they share
  size_t variant = 0;
  std::deque<Executor> executors;
  SlotIo io;
  std::vector<std::vector<Field>> fields;
  Position position;
  Provenance provenance;
  std::vector<std::string> new_weights;
  // These two are null if the plan only evaluates.
  std::unique_ptr<StepResults> results;
  std::unique_ptr<PaceFeed> paces;

 private:
  // Checks this rank's share of a batch, and learns from the others where it lies in the whole.
  PieceInfo locate(const Batch& batch, Phase body);
  [[noreturn]] void explain_divergence(const Batch& batch);

  Feed batch_feed_;
  Feed piece_feed_;
  int64_t samples_ = 0;  // of the last batch: this rank's, and all
  int64_t batch_samples_ = 0;
  bool uses_average_ = false;
  int64_t batch_tokens_ = 0;
};

}  // namespace snug
