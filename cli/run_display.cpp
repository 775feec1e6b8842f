#include "snug/cli/run_display.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "snug/cli/ranks.h"
#include "snug/planner/plan_impl.h"
#include "snug/train/files/weights.h"

namespace snug::cli {

RunDisplay::RunDisplay(const Arguments& arguments, const Job& job, const Trainer& trainer, bool in_new_folder)
    : arguments_(arguments),
      job_(job),
      trainer_(trainer),
      in_new_folder_(in_new_folder),
      steps_(arguments.json),
      scoring_(arguments.json) {}

void RunDisplay::attach(RunOptions& options) {
  options.on_start = [this](int64_t done) { start(done); };
  options.on_step = [this](const RunProgress& progress) { show(progress); };
  options.on_score = [this](const EpochScore& score) { show(score); };
  options.on_scoring = [this](int64_t done, int64_t batches) {
    steps_.end_line();
    scoring_.show("scoring batch", done, batches);
  };
}

void RunDisplay::start(int64_t done) {
  print_note(job_.device);
  if (done > 0) print_note(fmt::format("resuming from '{}' after step {}", arguments_.state, done));
  if (arguments_.resumed && !arguments_.resumed->has_options)
    print_note("that state does not hold its options, so it goes on with those given now");
  if (done == 0 && arguments_.decoder && arguments_.weights.empty())
    print_note(fmt::format("'{}' holds no weights, so training starts from random ones", arguments_.model));
  if (arguments_.decoder && job_.info.size.width > arguments_.decoder->tokens) {
    print_note(fmt::format("rows of {} tokens are longer than the model's max_position_embeddings, {}",
                           job_.info.size.width, arguments_.decoder->tokens));
  }
  if (done == 0 && !trainer_.new_weights().empty()) {
    print_note(fmt::format("starting {}, not from '{}': {}",
                           job_.start.prefixes.empty() ? "a new head" : "some weights new", arguments_.weights,
                           list_some(trainer_.new_weights())));
  }
  if (done == 0 && !arguments_.weights.empty()) {
    const std::vector<std::string> unused =
        unused_weights(SafetensorsFile(arguments_.weights), PlanImpl::of(trainer_.plan()).step, job_.start);
    if (!unused.empty()) print_note(fmt::format("leaving out of '{}': {}", arguments_.weights, list_some(unused)));
  }
  const PlanSummary plan = trainer_.plan().summary();
  if (!plan.slow_ops.empty()) {
    const SlowOp& worst = *std::ranges::max_element(plan.slow_ops, {}, &SlowOp::step_ms);
    print_note(
        fmt::format("{} in '{}' has only a slow kernel: {}{}", worst.op, worst.scope, worst.reason,
                    plan.slow_ops.size() == 1 ? "" : fmt::format("; plan lists {} more", plan.slow_ops.size() - 1)));
  }
  if (arguments_.json) return;
  print_line(fmt::format(
      "Training {} on {} ({}){}: batch {}, {} of a budget of {}, {} ops recomputed{}", job_.info.model,
      job_.device.name(), job_.device.description(),
      plan.ranks == 1 ? "" : fmt::format(" as one of {} {}ranks", plan.ranks, plan.sharded ? "sharded " : ""),
      arguments_.batch, format_bytes(plan.peak_bytes), format_bytes(plan.budget_bytes), plan.recomputed_ops,
      plan.micro_batches.size() == 1 ? "" : fmt::format(", {} micro-batches", plan.micro_batches.size())));
  if (in_new_folder_) print_line(fmt::format("Saving to '{}' and '{}'", arguments_.save_weights, arguments_.state));
}

void RunDisplay::show(const RunProgress& progress) {
  constexpr int64_t kStepsToJudge = 20;
  constexpr double kLimitingShare = 0.2;
  const Step& step = progress.latest;
  tokens_ += step.tokens();
  samples_ += step.samples();
  if (++steps_shown_ >= kStepsToJudge && progress.loader_share > kLimitingShare &&
      !std::exchange(blamed_loader_, true)) {
    steps_.end_line();
    print_note(fmt::format(
        "the loader limits speed: training waits for it {:.0f}% of the time; more cores or smaller files would help",
        100 * progress.loader_share));
  }
  if (arguments_.json) {
    Json line{{"step", progress.step},
              {"loss", step.loss()},
              {"lr", step.learning_rate()},
              {"loss_scale", step.loss_scale()},
              {"skipped", step.skipped()}};
    if (tokens_ > 0) line["tokens"] = step.tokens();
    return print_json(line);
  }
  steps_.show("step", progress.step, progress.total_steps, [&](double steps_per_s) {
    const MemoryUse memory = trainer_.memory();
    const double rate = steps_per_s * static_cast<double>(arguments_.batch);
    const char* unit = tokens_ > 0 ? "tok" : job_.takes_tokens ? "seq" : "img";
    const std::string speed = rate > 0 ? fmt::format("{:.0f} {}/s  ", in_tokens(rate), unit) : "";
    return fmt::format("loss {:.4f}  {}{}/{}", step.loss(), speed, memory.measured_bytes / 1_MiB,
                       format_bytes(memory.budget_bytes));
  });
}

void RunDisplay::show(const EpochScore& score) {
  scoring_.end_line();
  if (!arguments_.json)
    return print_line(fmt::format("Epoch {}, {}: {}", score.epoch,
                                  job_.data.held_out_is_test ? "test data" : "held out", headline(score.metrics)));
  epochs_.push_back({{"epoch", score.epoch}, {"loss", score.metrics.loss}, {"accuracy", score.metrics.accuracy}});
  if (score.metrics.map) epochs_.back()["map"] = *score.metrics.map;
  if (score.metrics.tokens == 0) return;
  epochs_.back().erase("accuracy");
  epochs_.back().update({{"perplexity", std::exp(score.metrics.loss)}, {"tokens", score.metrics.tokens}});
}

double RunDisplay::in_tokens(double samples) const {
  return tokens_ > 0 ? samples * static_cast<double>(tokens_) / static_cast<double>(samples_) : samples;
}

Json RunDisplay::finish(const RunResult& result) {
  steps_.end_line();
  scoring_.end_line();
  const MemoryUse memory = trainer_.memory();
  const Totals totals = add_up_ranks(trainer_, *job_.skipped_images);
  Json summary{{"steps", trainer_.steps()},
               {"step_ms", result.time.step_ms},
               {"samples_per_s", result.time.samples_per_s},
               {"peak_bytes", memory.planned_bytes},
               {"measured_peak_bytes", totals.peak_bytes}};
  if (const PlanSummary plan = trainer_.plan().summary(); plan.ranks > 1) {
    summary["ranks"] = plan.ranks;
    summary["sharded"] = plan.sharded;
    summary["measured_peak_bytes_by_rank"] = totals.peak_bytes_by_rank;
  }
  if (arguments_.decoder || tokens_ > 0)
    summary.update({{"tokens", tokens_}, {"tokens_per_s", in_tokens(result.time.samples_per_s)}});
  if (arguments_.skip_bad_images) summary["skipped_images"] = totals.skipped_images;
  if (result.score) {
    summary["epoch"] = result.score->epoch;
    summary["epochs"] = epochs_;
    add_scores(result.score->metrics, job_.info.class_names, summary);
  }
  if (!result.weights.empty()) summary["weights"] = result.weights;
  if (!arguments_.state.empty()) summary["state"] = arguments_.state;
  if (arguments_.json) return summary;

  if (result.score) {
    print_line(fmt::format("The result is epoch {}: {}", result.score->epoch, headline(result.score->metrics)));
    print_classes(result.score->metrics, job_.info.class_names);
  }
  if (totals.skipped_images > 0) print_line(fmt::format("Bad images skipped: {}", totals.skipped_images));
  print_line(fmt::format("{} steps, {:.1f} ms each, {:.0f} {}/s; peak memory {} measured, {} planned", trainer_.steps(),
                         result.time.step_ms, in_tokens(result.time.samples_per_s), tokens_ > 0 ? "tokens" : "samples",
                         format_bytes(totals.peak_bytes), format_bytes(memory.planned_bytes)));
  if (!result.weights.empty()) print_line(fmt::format("The weights are in '{}'", printable(result.weights.native())));
  return summary;
}

}  // namespace snug::cli
