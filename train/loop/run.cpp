#include "snug/train/loop/run.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/data_checks.h"
#include "snug/train/data/row_set.h"
#include "snug/train/loop/run_files.h"
#include "snug/train/loop/step_queue.h"

namespace snug {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

class Run {
 public:
  Run(Trainer& trainer, const Data& data, const RunOptions& options, const RunExtras& extras)
      : trainer_(trainer),
        peers_(peers_of(trainer.device())),
        data_(data),
        options_(options),
        total_(total_steps(options, *data.train, trainer.batch_size(), input_sizes(trainer))),
        per_epoch_(batches_per_epoch(*data.train, trainer.batch_size(), input_sizes(trainer))),
        keeps_best_(data.held_out && !data.held_out_is_test && !options.steps),
        files_(trainer, data, options, keeps_best_, extras),
        queue_(trainer, [this](int64_t number, const Step& step) { finish_step(number, step); }) {}

  RunResult run() {
    const int64_t first_step = trainer_.steps();
    put_weights_back();
    if (options_.on_start) options_.on_start(first_step);
    bool cancelled = false;
    try {
      cancelled = !train_and_score();
      peers_.together("saving", [&] { cancelled ? files_.save_unfinished(!sound_) : files_.finish(); });
    } catch (...) {
      const std::exception_ptr failure = peers_.share(std::current_exception());
      if (trainer_.steps() > first_step) rescue();
      std::rethrow_exception(failure);
    }
    const bool is_of_weights = keeps_best_ || (data_.held_out && !cancelled);
    return {queue_.time(), cancelled, is_of_weights ? files_.history.kept : std::nullopt, files_.saved_weights(),
            !cancelled && trainer_.steps() < total_};
  }

  /// After a failure, what has become of the work.
  const std::string& aftermath() const { return aftermath_; }

 private:
  struct Cancelled {};

  bool on_any_rank(bool here) const { return std::ranges::max(peers_.gather("between batches", int{here})) != 0; }
  void check_cancelled() const {
    if (on_any_rank(options_.cancelled && options_.cancelled())) throw Cancelled();
  }

  // False if it is cancelled. A loader ends with its epoch, so that only one is in memory during scoring.
  bool train_and_score() try {
    for (int64_t step = trainer_.steps();; step = trainer_.steps()) {
      const bool due = step >= total_ || (step > 0 && step % per_epoch_ == 0);
      if (data_.held_out && due && (step > files_.history.scored_step || !files_.history.kept)) score();
      if (step >= total_ || (due && is_out_of_patience())) break;
      train_until(data_.held_out ? std::min(total_, round_up(step + 1, per_epoch_)) : total_);
    }
    if (!sound_) {
      fail("training has diverged: {} is not finite",
           data_.held_out ? "the last held-out loss" : "the last step's loss or gradient");
    }
    return true;
  } catch (const Cancelled&) {
    put_weights_back();
    queue_.drain();
    return false;
  }

  bool is_out_of_patience() const {
    const std::optional<EpochScore>& best = files_.history.kept;
    return options_.patience > 0 && best && trainer_.steps() / per_epoch_ - best->epoch >= options_.patience;
  }

  void train_until(int64_t end) {
    const int64_t first = trainer_.steps();
    Loader loader(data_, trainer_, {options_.shuffle, trainer_.seed(), end - first, first});
    auto lap = Clock::now();
    double waited = 0;
    for (const Batch& batch : loader) {
      // No loader can have its first batch ready.
      if (trainer_.steps() > first) {
        const double seconds = seconds_since(lap);
        loader_seconds_ += stall_seconds(trainer_.plan(), seconds, loader.waited_seconds() - waited);
        training_seconds_ += seconds;
      }
      waited = loader.waited_seconds();
      lap = Clock::now();
      queue_.push(batch);
      check_cancelled();
      if (on_any_rank(seconds_since(saved_) >= seconds_between_saves())) save_progress();
    }
    queue_.drain();
  }

  void finish_step(int64_t number, const Step& step) {
    const bool smaller_scale_may_help =
        PlanImpl::of(trainer_.plan()).request.precision() == DType::f16 && step.loss_scale() > kMinLossScale;
    const bool sound = std::isfinite(step.loss()) && (!step.skipped() || smaller_scale_may_help);
    files_.add_step(number, step);
    if (!sound && !failed_ && !std::exchange(has_searched_data_, true))
      blame_non_finite(*data_.train, fmt::format("step {}", number));
    sound_ = sound;
    if (options_.on_step && !failed_)
      options_.on_step({number, total_, step, training_seconds_ > 0 ? loader_seconds_ / training_seconds_ : 0});
  }

  // A model may handle such values, as missing targets. One that does not would lose a batch in each epoch.
  void blame_non_finite(const Dataset& data, const std::string& spoilt) const {
    const auto* rows = dynamic_cast<const RowSet*>(&data);
    const std::string found = rows ? rows->find_non_finite(trainer_.fields()) : "";
    if (!found.empty()) reject("{}, and {} is not finite; fill in such values, or remove their rows", found, spoilt);
  }

  Metrics measure() {
    const int64_t batches = batches_per_epoch(*data_.held_out, trainer_.batch_size(), input_sizes(trainer_));
    if (files_.averages()) trainer_.use_average(true);
    Metrics metrics = evaluate(trainer_, data_.held_out, [&](int64_t done) {
      if (options_.on_scoring) options_.on_scoring(done, batches);
      check_cancelled();
    });
    put_weights_back();
    return metrics;
  }

  void put_weights_back() {
    if (files_.averages()) trainer_.use_average(false);
  }

  void score() {
    const Metrics metrics = measure();
    const EpochScore score{ceil_div(trainer_.steps(), per_epoch_), trainer_.steps(), metrics};
    std::optional<EpochScore>& kept = files_.history.kept;
    if (sound_ && !std::isfinite(metrics.loss)) blame_non_finite(*data_.held_out, "the held-out loss");
    sound_ = std::isfinite(metrics.loss);
    if (!keeps_best_) kept = sound_ ? std::optional(score) : std::nullopt;
    if (keeps_best_ && sound_ && (!kept || merit(metrics) > merit(kept->metrics))) files_.keep_best(score);
    files_.add_score(score);
    if (options_.on_score) options_.on_score(score);
  }

  // A small held-out set often ties, and then the loss decides.
  static std::pair<double, double> merit(const Metrics& metrics) {
    return {metrics.map.value_or(metrics.per_pixel ? metrics.mean_iou : metrics.accuracy), -metrics.loss};
  }

  void save_progress() {
    queue_.drain();
    if (!sound_) return;
    const Clock::time_point started = Clock::now();
    files_.save_progress();
    save_seconds_ = seconds_since(started);
    saved_ = Clock::now();
  }

  double seconds_between_saves() const {
    return options_.seconds_between_saves.value_or(std::max(60.0, 24 * save_seconds_));
  }

  void rescue() {
    failed_ = true;  // a GPU has a step left to finish, and a callback that threw again would stop the save
    std::string trouble;
    const auto attempt = [&](const std::function<void()>& work) {
      try {
        if (!peers_.is_lost()) peers_.together("saving", work);
      } catch (const std::exception& error) {
        trouble = error.what();
      }
    };
    attempt([&] { queue_.drain(); });
    attempt([&] {
      put_weights_back();
      files_.save_unfinished(!sound_);
    });
    aftermath_ = files_.describe_saved();
    if (aftermath_.empty() && !trouble.empty()) aftermath_ = "; nothing could be saved";
  }

  Trainer& trainer_;
  Peers& peers_;
  const Data& data_;
  const RunOptions& options_;
  int64_t total_;
  int64_t per_epoch_;
  bool keeps_best_;
  RunFiles files_;
  StepQueue queue_;
  Clock::time_point saved_ = Clock::now();
  // Until one is timed, as on a disk that writes 500 MB/s.
  double save_seconds_ = static_cast<double>(state_bytes(PlanImpl::of(trainer_.plan()).step)) / 500e6;
  double loader_seconds_ = 0;
  double training_seconds_ = 0;
  bool sound_ = true;  // whether the latest step or score was finite
  bool failed_ = false;
  bool has_searched_data_ = false;
  std::string aftermath_;
};

void check_run(const Data& data, const RunOptions& options) {
  if (!data.train) reject("the data has no training part");
  if (data.held_out && data.held_out->size() < 1) reject("the held-out data set is empty; leave it out to score none");
  if (options.patience < 0) reject("the patience cannot be negative");
  if (options.patience > 0 && (!data.held_out || data.held_out_is_test || options.steps)) {
    reject("patience needs a run that is counted in epochs, and validation data to choose the best one by{}",
           data.held_out_is_test ? "; test data never chooses, so hold out a part of the training data" : "");
  }
  if (!(options.seconds_between_saves.value_or(0) >= 0))
    reject("the time between saves must be 0 seconds or more, not {}", *options.seconds_between_saves);
}

// The average starts as the first step's weights, and it is what a run scores and saves.
void check_average(double decay, int64_t steps) {
  const auto later_steps = static_cast<double>(steps - 1);
  if (const double left = std::pow(decay, later_steps); steps > 1 && left > 0.9) {
    reject(
        "a moving average with the decay {} would end these {} steps as {:.0f}% the first step's weights; run "
        "longer, or use a decay of at most {:.{}f}",
        decay, steps, std::floor(100 * left), std::pow(0.01, 1 / later_steps), std::ssize(fmt::to_string(steps)));
  }
}

}  // namespace

int64_t total_steps(const RunOptions& options, const Dataset& data, int64_t batch, const std::vector<Size2>& sizes) {
  if (data.size() < 1 || batch < 1) reject("a run needs data, and a batch of at least 1");
  const int64_t per_epoch = batches_per_epoch(data, batch, sizes);
  if (options.steps.value_or(options.epochs) < 0) reject("a run's length cannot be negative");
  if (options.epochs > INT64_MAX / 2 / per_epoch) reject("{} epochs are too many", options.epochs);
  return options.steps.value_or(options.epochs * per_epoch);
}

RunResult run_claimed(Trainer& trainer, const Data& data, const RunOptions& options, const RunExtras& extras) {
  check_run(data, options);
  const int64_t steps = total_steps(options, *data.train, trainer.batch_size(), input_sizes(trainer));
  Peers& peers = peers_of(trainer.device());
  peers.agree("starting", fmt::format("{} samples\n{} held out\nshuffling {}\n{} steps", data.train->size(),
                                      data.held_out ? data.held_out->size() : 0, options.shuffle, steps));
  check_average(PlanImpl::of(trainer.plan()).request.options.ema, steps);
  std::optional<Run> run;
  RunResult result;
  try {
    peers.together("starting", [&] {
      check_data(data, trainer);
      run.emplace(trainer, data, options, extras);
    });
    peers.together("finishing", [&] { result = run ? run->run() : RunResult(); });
  } catch (const Error& error) {
    // An error of the caller's own type passes as it is.
    const std::string aftermath = run ? run->aftermath() : "";
    if (!aftermath.empty() && typeid(error) == typeid(InputError)) throw InputError(error.what() + aftermath);
    if (!aftermath.empty() && typeid(error) == typeid(Error)) throw Error(error.what() + aftermath);
    throw;
  }
  return result;
}

RunResult run_training(Trainer& trainer, const Data& data, const RunOptions& options) {
  Peers& peers = peers_of(trainer.device());
  std::optional<OutputClaim> claim;
  peers.together("starting", [&] { claim.emplace(peers.leads() ? outputs_of(options) : Paths()); });
  return run_claimed(trainer, data, options, {});
}

}  // namespace snug
