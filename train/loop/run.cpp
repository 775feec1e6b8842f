#include "snug/train/loop/run.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/atomic_file.h"
#include "snug/runtime/device_impl.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/data_checks.h"
#include "snug/train/files/history.h"
#include "snug/train/files/metrics_log.h"
#include "snug/train/loop/run_outputs.h"
#include "snug/train/loop/step_queue.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

bool keeps_best(const Data& data, const RunOptions& options) { return data.held_out && !options.steps; }

// The name alone, so that a run's folder can move.
uint64_t key_of(const fs::path& path) { return random_key(0, path.filename().string()); }

History resume(Trainer& trainer, const Data& data, const RunOptions& options) {
  Peers& peers = peers_of(trainer.device());
  const bool resumes = !options.state.empty() && fs::exists(options.state);
  peers.agree("starting", resumes ? "a state file to resume from" : "no state file to resume from");
  if (!resumes) return {};
  History history = History::from_text(trainer.load_state(options.state, options.info));
  const bool has_best =
      peers.gather("starting", int{history.kept_in == key_of(options.weights) && fs::exists(options.weights)})[0] != 0;
  if (keeps_best(data, options) && !options.weights.empty() && !has_best) history.kept.reset();
  return history;
}

class Run {
 public:
  Run(Trainer& trainer, const Data& data, const RunOptions& options)
      : trainer_(trainer),
        peers_(peers_of(trainer.device())),
        data_(data),
        options_(options),
        total_(total_steps(options, *data.train, trainer.batch_size(), input_sizes(trainer))),
        per_epoch_(batches_per_epoch(*data.train, trainer.batch_size(), input_sizes(trainer))),
        history_(resume(trainer, data, options)),
        log_(peers_.leads() ? options.log : fs::path(), history_.log_bytes),
        queue_(trainer, [this](int64_t number, const Step& step) { finish_step(number, step); }) {}

  RunResult run() {
    const int64_t first_step = trainer_.steps();
    if (options_.on_start) options_.on_start(first_step);
    bool cancelled = false;
    try {
      train_and_score();
      peers_.exchange("finishing");
    } catch (const Cancelled&) {
      cancelled = true;
    } catch (...) {
      const std::exception_ptr failure = peers_.share(std::current_exception());
      if (trainer_.steps() > first_step) rescue();
      std::rethrow_exception(failure);
    }
    save_all();
    return {queue_.time(), cancelled, keeps_best() || (data_.held_out && !cancelled) ? history_.kept : std::nullopt};
  }

 private:
  struct Cancelled {};

  bool keeps_best() const { return snug::keeps_best(data_, options_); }
  bool on_any_rank(bool here) const { return std::ranges::max(peers_.gather("between batches", int{here})) != 0; }
  void check_cancelled() const {
    if (on_any_rank(options_.cancelled && options_.cancelled())) throw Cancelled();
  }

  // A loader ends with its epoch, so that only one is in memory while the held-out data is scored.
  void train_and_score() {
    for (int64_t step = trainer_.steps();; step = trainer_.steps()) {
      const bool due = step >= total_ || (step > 0 && step % per_epoch_ == 0);
      if (data_.held_out && due && (step > history_.scored_step || !history_.kept)) score();
      if (step >= total_) return;
      train_until(data_.held_out ? std::min(total_, round_up(step + 1, per_epoch_)) : total_);
    }
  }

  void train_until(int64_t end) {
    const int64_t first = trainer_.steps();
    Loader loader(data_, trainer_, {options_.shuffle, trainer_.seed(), end - first, first});
    auto lap = Clock::now();
    double waited = 0;
    for (const Batch& batch : loader) {
      // No loader can have its first batch ready.
      if (trainer_.steps() > first) {
        loader_seconds_ += loader.waited_seconds() - waited;
        training_seconds_ += seconds_since(lap);
      }
      waited = loader.waited_seconds();
      lap = Clock::now();
      queue_.push(batch);
      check_cancelled();
      if (on_any_rank(seconds_since(saved_) >= options_.seconds_between_saves)) save_progress();
    }
    queue_.drain();
  }

  void finish_step(int64_t number, const Step& step) {
    history_.add_loss(number, step.loss());
    log_.add(number, step);
    if (options_.on_step && !failed_)
      options_.on_step({number, total_, step, training_seconds_ > 0 ? loader_seconds_ / training_seconds_ : 0});
  }

  void score() {
    const int64_t batches = batches_per_epoch(*data_.held_out, trainer_.batch_size(), input_sizes(trainer_));
    const Metrics metrics = evaluate(trainer_, data_.held_out, [&](int64_t done) {
      if (options_.on_scoring) options_.on_scoring(done, batches);
      check_cancelled();
    });
    const EpochScore score{ceil_div(trainer_.steps(), per_epoch_), trainer_.steps(), metrics};
    if (!keeps_best() || !history_.kept || merit(metrics) > merit(history_.kept->metrics)) {
      if (keeps_best()) save_weights();
      history_.kept = score;
      history_.kept_in = keeps_best() ? key_of(options_.weights) : 0;
    }
    history_.scored_step = score.step;
    if (std::isfinite(metrics.loss))
      history_.held_out_losses.push_back({static_cast<double>(score.step), metrics.loss});
    log_.add(score);
    draw();
    if (options_.on_score) options_.on_score(score);
  }

  // A small held-out set often ties, and then the loss decides.
  static std::pair<double, double> merit(const Metrics& metrics) {
    return {metrics.per_pixel ? metrics.mean_iou : metrics.accuracy, -metrics.loss};
  }

  void draw() const {
    if (!options_.curve.empty() && peers_.leads()) AtomicFile(options_.curve).commit(history_.svg());
  }

  void save_weights() const {
    if (!options_.weights.empty()) trainer_.save_weights(options_.weights, options_.info);
  }

  void save_state() {
    if (options_.state.empty()) return;
    queue_.drain();
    history_.log_bytes = log_.size();
    trainer_.save_state(options_.state, options_.info, history_.to_text());
  }

  void save_progress() {
    save_state();
    draw();
    saved_ = Clock::now();
  }

  void save_all() {
    queue_.drain();
    if (!keeps_best() || !history_.kept) save_weights();
    save_state();
    draw();
  }

  void rescue() {
    failed_ = true;  // a GPU has a step left to finish, and a callback that threw again would stop the save
    try {
      if (!peers_.is_lost()) peers_.together("saving", [&] { save_all(); });
    } catch (const std::exception&) {
      return;  // the first failure is the one to tell
    }
  }

  Trainer& trainer_;
  Peers& peers_;
  const Data& data_;
  const RunOptions& options_;
  int64_t total_;
  int64_t per_epoch_;
  History history_;
  MetricsLog log_;
  StepQueue queue_;
  Clock::time_point saved_ = Clock::now();
  double loader_seconds_ = 0;
  double training_seconds_ = 0;
  bool failed_ = false;
};

}  // namespace

int64_t total_steps(const RunOptions& options, const Dataset& data, int64_t batch, const std::vector<Size2>& sizes) {
  if (data.size() < 1 || batch < 1) reject("a run needs data, and a batch of at least 1");
  const int64_t per_epoch = batches_per_epoch(data, batch, sizes);
  if (options.steps.value_or(options.epochs) < 0) reject("a run's length cannot be negative");
  if (options.epochs > INT64_MAX / 2 / per_epoch) reject("{} epochs are too many", options.epochs);
  return options.steps.value_or(options.epochs * per_epoch);
}

void check_outputs(const RunOptions& options) {
  std::set<fs::path> seen;
  for (const fs::path& path : {options.weights, options.state, options.log, options.curve}) {
    if (path.empty()) continue;
    const AtomicFile writable(path);
    if (!seen.insert(fs::weakly_canonical(fs::absolute(path))).second)
      reject("'{}' is named for two of the run's files", path.string());
  }
}

RunResult run_training(Trainer& trainer, const Data& data, const RunOptions& options) {
  if (!data.train) reject("the data has no training part");
  Peers& peers = peers_of(trainer.device());
  peers.agree("starting", fmt::format("{} samples\n{} held out\nshuffling {}\n{} steps", data.train->size(),
                                      data.held_out ? data.held_out->size() : 0, options.shuffle,
                                      total_steps(options, *data.train, trainer.batch_size(), input_sizes(trainer))));
  RunResult result;
  peers.together("finishing", [&] {
    check_data(data, trainer);
    if (peers.leads()) check_outputs(options);
    for (const fs::path& path : {options.weights, options.state}) {
      if (!path.empty() && peers.leads()) AtomicFile::remove_leftovers(path);
    }
    result = Run(trainer, data, options).run();
  });
  return result;
}

}  // namespace snug
