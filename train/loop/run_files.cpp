#include "snug/train/loop/run_files.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/runtime/text.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

std::optional<uint32_t> checksum_of(const fs::path& path) {
  return fs::is_regular_file(path) ? std::optional(InputFile::open(path).checksum()) : std::nullopt;
}

bool holds(const SafetensorsFile& file, const NamedSlots& slots) {
  return Mismatch(file, slots).different.empty() &&
         std::ranges::all_of(slots, [&](const auto& named) { return file.entries().contains(named.first); });
}

}  // namespace

Paths outputs_of(const RunOptions& options) { return {options.state, options.weights, options.log, options.curve}; }

RunFiles::RunFiles(Trainer& trainer, const Data& data, const RunOptions& options, bool keeps_best, RunExtras extras)
    : trainer_(trainer),
      parts_(trainer),
      peers_(parts_.io.peers),
      plan_(PlanImpl::of(trainer.plan()).step),
      options_(options),
      keeps_best_(keeps_best),
      extras_(std::move(extras)) {
  parts_.provenance.note(data.train);
  info_ = parts_.provenance.complete(options.info, parts_.variants);
  const fs::path& start = parts_.provenance.start;
  if (peers_.leads()) {
    spare_inputs(outputs_of(options), {}, data);
    spare_inputs({options.state, options.log, options.curve}, {start});
  }
  if (!options.state.empty()) history.started_from = start.empty() ? 0 : checksum_of(start);
  const bool resumes = !options.state.empty() && fs::exists(options.state);
  peers_.agree("starting", resumes ? "a state file to resume from" : "no state file to resume from");
  if (resumes) resume();
  if (!peers_.leads()) return;
  choose_places(resumes || trainer.steps() > 0);
  for (const Output& output : {Output{options.state}, weights_, curve_}) {
    if (output.path.empty()) continue;
    AtomicFile::remove_leftovers(output.place());
    const AtomicFile writable(output.place());
  }
  check_room();
  if (options.tensorboard.empty()) return;
  if (history.events_run == 0) {
    const int64_t earlier = EventLog::runs_in(options.tensorboard);
    history.events_run = !resumes && trainer.steps() > 0 ? std::max<int64_t>(earlier, 1) : earlier + 1;
  }
  events_.emplace(EventLog::folder_of_run(options.tensorboard, history.events_run), trainer.steps());
}

void RunFiles::resume() {
  const SafetensorsFile state(options_.state);
  const StateHeader header = read_state_header(state);
  const std::optional<uint32_t> start = history.started_from;
  if (!header.history.empty())
    history = History::from_text(header.history,
                                 fmt::format("'{}' is damaged: it does not hold a run's history", state.name()));
  // The run may have saved its own weights over those that it started from.
  if (start.value_or(0) != 0 && history.started_from && start != history.started_from &&
      start != history.weights.checksum) {
    reject(
        "cannot resume from '{}': that run did not start from the weights '{}'. Leave them out to go on with it, or "
        "name another state for a new run",
        state.name(), parts_.provenance.start.string());
  }
  if (std::error_code absent; fs::equivalent(parts_.provenance.start, options_.weights, absent))
    history.started_from = start;
  trainer_.load_state(options_.state, options_.info);
  if (extras_.notes.empty()) extras_.notes = header.position.notes;
  saved_step_ = trainer_.steps();
  if (history.finished && peers_.leads()) finished_state_ = {InputFile::open(options_.state), trainer_.steps()};
  find_best(state);
}

void RunFiles::find_best(const SafetensorsFile& state) {
  const bool is_current = history.kept && history.kept->step == trainer_.steps();
  const bool is_usable = history.kept && std::isfinite(history.kept->metrics.loss);
  fs::path file = options_.state;
  bool found = history.holds_best;
  if (history.kept_in && peers_.leads()) {  // version 1 left them in the weights file
    if (!is_current) file = options_.weights;
    found = is_current || (history.kept_in == random_key(0, file.filename().string()) && fs::exists(file));
  }
  history.holds_best = peers_.gather("starting", int{found && keeps_best_ && is_usable})[0] != 0;
  if (!is_usable || (keeps_best_ ? !history.holds_best : !is_current)) history.kept.reset();
  if (!history.holds_best || !peers_.leads()) return;
  best_.prefix = (is_current && !averages()) || history.kept_in ? "" : kBestPrefix;
  if (!holds(best_.file.emplace(file), weight_slots(plan_, best_.prefix)))
    reject("cannot resume from '{}': the weights of its best epoch are not in '{}'", state.name(), file.string());
}

void RunFiles::choose_places(bool goes_on) {
  if (const fs::path& path = options_.weights; !path.empty()) {
    const Written& written = history.weights;
    const bool own = !history.wrote_final_weights && written.checksum &&
                     written.checksum == checksum_of(aside_from(path, written.aside));
    weights_ = {path, own ? written.aside : first_free_aside(path)};
  }
  if (const fs::path& path = options_.log; !path.empty()) {
    const bool own = MetricsLog::starts_with(aside_from(path, history.log.aside), history.log);
    log_output_ = {path, own ? history.log.aside : goes_on ? 0 : first_free_aside(path)};
    log_.emplace(log_output_.place(), to_lower(path.extension().string()) == ".csv", history.log);
  }
  if (const fs::path& path = options_.curve; !path.empty()) {
    const bool own = history.curve.bytes > 0 && fs::exists(aside_from(path, history.curve.aside));
    curve_ = {path, own ? history.curve.aside : first_free_aside(path)};
  }
}

// Each save is written beside the one before it.
void RunFiles::check_room() const {
  constexpr Bytes kText = 256_KiB;
  const Bytes weights =
      file_bytes({{under_every_name(plan_, weight_slots(plan_, weights_prefix(plan_)))}}, to_metadata(info_));
  const Bytes best = keeps_best_ ? weights : 0;
  const Bytes state = options_.state.empty() ? 0 : state_bytes(plan_) + best + kText;
  const Bytes held = saved_step_ && !finished_state_ ? std::min<Bytes>(state, fs::file_size(options_.state)) : 0;
  snug::check_room({{options_.weights, weights + best},
                    {options_.state, 2 * state - held + (options_.weights.empty() ? best : 0)},
                    {options_.log, kText},
                    {options_.curve, kText}});
}

void RunFiles::add_step(int64_t number, const Step& step) {
  history.losses.add(number, step.loss());
  if (log_) log_->add(number, step);
  if (events_) events_->add(number, step);
}

void RunFiles::keep_best(const EpochScore& score) {
  std::optional<SafetensorsFile> file;
  if (!options_.weights.empty()) {
    save_weights(nullptr);
    if (peers_.leads()) file.emplace(weights_.place());
  } else if (!options_.state.empty()) {
    const fs::path scratch = peers_.leads() ? AtomicFile::scratch_beside(options_.state) : fs::path();
    write_weights(scratch, nullptr);
    if (peers_.leads()) file.emplace(scratch);
    if (peers_.leads()) fs::remove(scratch);
  }
  best_ = {std::move(file), weights_prefix(plan_)};
  history.kept = score;
  history.holds_best = true;
}

void RunFiles::add_score(const EpochScore& score) {
  if (score.step == history.scored_step && score.step > 0) return;  // a resume has scored it again
  history.scored_step = score.step;
  history.held_out_losses.add(score.step, score.metrics.loss);
  if (log_) log_->add(score);
  if (events_) events_->add(score);
  if (Clock::now() - drawn_ > std::chrono::seconds(1)) draw();
}

void RunFiles::write_weights(const fs::path& path, const StoredSlots* stored) const {
  const std::lock_guard turn(parts_.mutex);
  const std::string prefix = weights_prefix(plan_);
  const NamedSlots slots = stored ? weight_slots(plan_, prefix) : averaged_weight_slots(plan_, parts_.io, prefix);
  write_slots(path, {{under_every_name(plan_, slots), stored}}, to_metadata(info_), parts_.io);
}

void RunFiles::save_weights(const StoredSlots* stored) {
  if (options_.weights.empty()) return;
  write_weights(weights_.place(), stored);
  if (!peers_.leads()) return;
  has_saved_weights_ = true;
  if (weights_.aside > 0) AtomicFile::inherit_permissions(weights_.place(), weights_.path);
  if (!options_.state.empty()) history.weights = {.aside = weights_.aside, .checksum = checksum_of(weights_.place())};
  history.wrote_final_weights = false;
}

void RunFiles::save_weights_elsewhere() {
  const fs::path path = extras_.last_resort();
  write_weights(path, best());
  if (!peers_.leads()) return;
  weights_ = {path};
  has_saved_weights_ = true;
}

void RunFiles::save_state(bool finished) {
  if (options_.state.empty()) return;
  history.finished = finished;
  if (log_ && log_->bytes() > 0) history.log = {log_output_.aside, log_->bytes(), log_->checksum()};
  const bool has_gone_on = history.holds_best && history.kept && (history.kept->step != trainer_.steps() || averages());
  const Position position{trainer_.steps(), trainer_.seed(), extras_.notes, parts_.position.first_updates};
  const std::lock_guard turn(parts_.mutex);
  write_state(options_.state, PlanImpl::of(trainer_.plan()), position, info_, parts_.io,
              {history.to_text(), has_gone_on ? &best_ : nullptr});
  saved_step_ = position.steps;
  // The file that had the best weights may have been replaced, and holds its room on the disk until it is closed.
  if (history.holds_best && peers_.leads()) best_ = {SafetensorsFile(options_.state), has_gone_on ? kBestPrefix : ""};
}

// What was saved since may already be on its way to diverging.
void RunFiles::restore_finished_state() {
  if (!finished_state_ || saved_step_ == finished_state_->steps) return;
  const fs::path aside = aside_from(options_.state, first_free_aside(options_.state));
  write_copy(aside, InputFile::open(options_.state));
  AtomicFile::inherit_permissions(aside, options_.state);
  write_copy(options_.state, finished_state_->file);
  later_state_ = fmt::format(", and '{}' after step {}", aside.string(), saved_step_.value_or(0));
  saved_step_ = finished_state_->steps;
}

void RunFiles::draw() {
  if (curve_.path.empty()) return;
  const std::string svg = history.svg();
  AtomicFile(curve_.place()).commit(svg);
  history.curve = {curve_.aside, std::ssize(svg)};
  drawn_ = Clock::now();
}

void RunFiles::save_progress() {
  if (log_ && !options_.state.empty()) log_->sync();
  draw();
  save_state(false);
}

void RunFiles::save_unfinished(bool diverged) {
  std::exception_ptr first_failure;
  const auto attempt = [&](const std::function<void()>& save) {
    try {
      peers_.together("saving", save);
      return true;
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
      return false;
    }
  };
  const bool has_weights = attempt([&] { save_weights(best()); }) && !options_.weights.empty();
  attempt([&] { draw(); });
  attempt([&] { log_ ? log_->sync() : void(); });
  const bool has_state =
      attempt([&] { diverged ? restore_finished_state() : save_state(false); }) && !options_.state.empty();
  if (first_failure && !has_weights && !has_state && extras_.last_resort) attempt([&] { save_weights_elsewhere(); });
  if (first_failure) std::rethrow_exception(first_failure);
}

void RunFiles::finish() {
  save_weights(best());
  draw();
  if (log_) log_->sync();
  history.wrote_final_weights = true;
  save_state(true);
  for (Output* output : {&weights_, &log_output_, &curve_}) {
    if (output->aside == 0) continue;
    AtomicFile::inherit_permissions(output->place(), output->path);
    AtomicFile::replace(real_path(output->path), output->place());
    output->aside = 0;
  }
}

fs::path RunFiles::saved_weights() const { return has_saved_weights_ ? weights_.place() : fs::path(); }

std::string RunFiles::describe_saved() const {
  std::string text;
  if (has_saved_weights_) text += fmt::format("; the weights so far are in '{}'", saved_weights().string());
  if (saved_step_) text += fmt::format("; '{}' resumes after step {}", options_.state.string(), *saved_step_);
  return text + later_state_;
}

}  // namespace snug
