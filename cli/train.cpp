#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <iostream>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/progress.h"
#include "snug/cli/scoring.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"

namespace snug::cli {
namespace {

int64_t count_steps(const Arguments& arguments, const Dataset& data) {
  const int64_t per_epoch = ceil_div(data.size(), arguments.batch);
  if (arguments.epochs > INT64_MAX / per_epoch) reject("--epochs {} is too many", arguments.epochs);
  return arguments.steps.value_or(arguments.epochs * per_epoch);
}

void print_heading(const Arguments& arguments, const Job& job, const PlanSummary& summary) {
  print_line(fmt::format("Training {} on {} ({}): batch {}, {} of a budget of {}, {} ops recomputed{}", arguments.model,
                         job.device.name(), job.device.description(), arguments.batch, format_bytes(summary.peak_bytes),
                         format_bytes(summary.budget_bytes), summary.recomputed_ops,
                         summary.bit_equal ? "" : fmt::format(", {} micro-batches", summary.micro_batches.size())));
}

TrainingTime run_steps(const Arguments& arguments, const Job& job, Trainer& trainer, int64_t steps) {
  if (steps == 0) return {};
  Loader batches(job.data.train, trainer, {.shuffle = !arguments.no_shuffle, .seed = arguments.seed, .batches = steps});
  Progress progress("step", steps);
  return train(trainer, batches, [&](int64_t number, const Step& step) {
    if (!arguments.json) return progress.show(number, fmt::format("loss {:.4f}", step.loss()));
    print_json({{"step", number},
                {"loss", step.loss()},
                {"lr", step.learning_rate()},
                {"loss_scale", step.loss_scale()},
                {"skipped", step.skipped()}});
  });
}

// One more step, after the weights have been saved and scored.
void add_profile(const Arguments& arguments, const Job& job, Trainer& trainer, Json& result) {
  Loader batches(job.data.train, trainer, {.batches = 1});
  const std::vector<OpProfile> profile = trainer.profile_step(*batches.begin());
  if (!arguments.json) std::cout << '\n' << report(profile) << '\n';
  for (const OpProfile& op : profile) {
    result["profile"].push_back({{"scope", op.scope},
                                 {"op", op.op},
                                 {"ms", op.ms},
                                 {"bytes", op.bytes},
                                 {"flops", op.flops},
                                 {"ceiling_ms", op.ceiling_ms}});
  }
}

}  // namespace

void run_train(const Arguments& arguments) {
  if (!arguments.save_weights.empty()) const AtomicFile writable(arguments.save_weights);
  const Job job = open_job(arguments, Use::running);
  const int64_t steps = count_steps(arguments, *job.data.train);
  const Plan plan = make_plan(job.model, optimizer_of(arguments, steps), job.device, job.options);
  Trainer trainer(plan, job.device, {.seed = arguments.seed, .weights = arguments.weights});
  const PlanSummary summary = trainer.plan().summary();
  print_note(job.device);
  if (!arguments.json) print_heading(arguments, job, summary);

  const TrainingTime time = run_steps(arguments, job, trainer, steps);
  if (!arguments.save_weights.empty()) trainer.save_weights(arguments.save_weights);
  Json result{{"steps", time.steps},
              {"step_ms", time.step_ms},
              {"samples_per_s", time.samples_per_s},
              {"peak_bytes", summary.peak_bytes}};
  if (job.data.held_out && !arguments.no_eval)
    result["accuracy"] = score(arguments, trainer, job.data.held_out).accuracy;
  if (arguments.profile) add_profile(arguments, job, trainer, result);
  result["measured_peak_bytes"] = trainer.memory().measured_peak_bytes;

  if (arguments.json) return print_json(result);
  print_line(fmt::format("{} steps, {:.1f} ms each, {:.0f} samples/s; peak memory {} measured, {} planned", time.steps,
                         time.step_ms, time.samples_per_s, format_bytes(trainer.memory().measured_peak_bytes),
                         format_bytes(summary.peak_bytes)));
}

}  // namespace snug::cli
