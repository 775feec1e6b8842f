#include <algorithm>
#include <cmath>

#include "snug/cli/interrupt.h"
#include "snug/cli/ranks.h"
#include "snug/cli/resume.h"
#include "snug/cli/run_display.h"
#include "snug/cli/run_folder.h"
#include "snug/cli/values.h"
#include "snug/cli/weights_output.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/boxes/locations.h"
#include "snug/train/loop/run_files.h"

namespace snug::cli {
namespace {

// One more step, after the weights have been saved and scored.
void add_profile(const Arguments& arguments, const Job& job, Trainer& trainer, Json& result) {
  Loader batches(job.data.train, trainer, {.batches = 1});
  const std::vector<OpProfile> profile = trainer.profile_step(*batches.begin());
  if (!arguments.json) print_line('\n' + report(profile));
  for (const OpProfile& op : profile) {
    result["profile"].push_back({{"scope", op.scope},
                                 {"op", op.op},
                                 {"ms", op.ms},
                                 {"bytes", op.bytes},
                                 {"flops", op.flops},
                                 {"ceiling_ms", op.ceiling_ms}});
  }
}

RunOptions run_options(const Arguments& arguments, const WeightsOutput& weights) {
  return {.epochs = arguments.epochs,
          .steps = arguments.steps,
          .shuffle = !arguments.no_shuffle,
          .weights = weights.file(),
          .state = arguments.state,
          .seconds_between_saves = arguments.save_every,
          .log = arguments.log,
          .curve = arguments.picture,
          .cancelled = Interrupts::raised,
          .patience = arguments.patience,
          .tensorboard = arguments.tensorboard};
}

void check_learns(const Arguments& arguments, const Optimizer& optimizer, const Trainer& trainer) {
  if (arguments.data == "synthetic") return;  // such a run only measures
  const auto stands_still = [](const auto& settings) {
    const auto moves = [](const ParameterGroup& group) { return static_cast<float>(group.lr.value_or(0)) > 0; };
    return static_cast<float>(settings.lr) == 0 && std::ranges::none_of(settings.groups, moves);
  };
  if (std::visit(stands_still, optimizer)) reject("--lr is 0 for every parameter, which leaves nothing to learn");
  const auto labels = std::ranges::find(trainer.fields(), "labels", &Field::name);
  if (arguments.typed.contains("--classes") && labels != trainer.fields().end() && labels->classes == 1 &&
      !takes_boxes(trainer.fields()))
    reject("--classes 1 leaves nothing to learn, as the loss is then always 0; yes and no are 2 classes");
}

void check_length(const Arguments& arguments, int64_t steps) {
  const int64_t done = arguments.resumed ? arguments.resumed->steps : 0;
  if (steps < done && (arguments.changes("--steps") || arguments.changes("--epochs"))) {
    reject(
        "cannot resume from '{}': it has taken {} steps, more than the {} that are asked for. --steps and --epochs "
        "count the whole run",
        arguments.state, done, steps);
  }
}

// The formula is timm's, whose decays suit runs of many thousand steps.
void note_short_average(const Arguments& arguments, int64_t steps) {
  const double share = std::pow(arguments.ema, steps - 1);
  if (steps < 2 || share < 0.5 || !leads(arguments)) return;
  print_note(
      fmt::format("with --ema {} and {} steps, {:.0f}% of the saved average is still the first step's weights; a decay "
                  "of {:.6g} would forget them",
                  arguments.ema, steps, 100 * share, std::exp(-10.0 / static_cast<double>(steps))));
}

void train_as(Arguments arguments) {
  const bool needs_folder = RunFolder::is_needed(arguments);
  if (arguments.typed.contains("--save-every") && arguments.state.empty() && !needs_folder)
    reject("--save-every needs --state");
  if (arguments.typed.contains("--merge") && arguments.save_weights.empty() && !needs_folder)
    reject("--merge needs --save-weights");
  std::optional<RunFolder> folder;
  std::optional<WeightsOutput> weights(std::in_place, arguments);
  std::optional<OutputClaim> claim;
  if (leads(arguments)) claim.emplace(outputs_of(run_options(arguments, *weights)));
  Job job = open_job(arguments, Use::training);
  if (arguments.no_eval) job.data.held_out = nullptr;
  const int64_t steps =
      total_steps(run_options(arguments, *weights), *job.data.train, arguments.batch, job.info.sizes());
  check_length(arguments, steps);
  const Optimizer optimizer = optimizer_of(arguments, steps);
  Trainer trainer(make_plan(job.model, optimizer, job.device, job.options), job.device, job.start);
  check_learns(arguments, optimizer, trainer);
  note_short_average(arguments, steps);

  if (needs_folder) {
    folder.emplace(arguments);
    arguments.save_weights = arguments.decoder || arguments.lora.rank > 0 ? folder->model() : folder->weights();
    arguments.state = folder->state();
    weights.emplace(arguments);
  }
  weights->check_room(trainer);
  RunOptions run = run_options(arguments, *weights);
  run.info = job.info;
  const OutputClaim folder_claim(needs_folder && leads(arguments) ? Paths{run.state, run.weights} : Paths());
  RunDisplay display(arguments, job, trainer, needs_folder);
  if (leads(arguments)) display.attach(run);
  const Interrupts interrupts;
  RunExtras extras{run.state.empty() ? "" : record_options(arguments, job, optimizer)};
  if (!needs_folder && !arguments.no_save && arguments.data != "synthetic")
    extras.last_resort = [&] { return folder.emplace(arguments).weights(); };
  RunResult result = run_claimed(trainer, job.data, run, extras);
  // A cancelled run may have spared an earlier file, and what lies beside that is to stay as well.
  if (!run.weights.empty() && (!result.cancelled || result.weights == run.weights))
    result.weights = weights->finish(job, trainer, result.cancelled);
  if (result.out_of_patience && leads(arguments))
    print_note(fmt::format("stopped early, after step {} of {}: the best epoch was {} before", trainer.steps(), steps,
                           arguments.patience));
  Json summary = display.finish(result);
  if (arguments.profile && !result.cancelled) add_profile(arguments, job, trainer, summary);
  if (arguments.json) print_json(summary);
  if (result.cancelled) {
    fail("stopped after step {} of {}{}{}", trainer.steps(), steps,
         result.weights.empty() ? "" : "; the weights so far are in '" + result.weights.string() + "'",
         arguments.state.empty() ? "" : "; train --state '" + arguments.state + "' resumes");
  }
}

}  // namespace

void run_train(const Arguments& arguments) { train_as(arguments); }

}  // namespace snug::cli
