#include <iostream>

#include "snug/cli/interrupt.h"
#include "snug/cli/ranks.h"
#include "snug/cli/run_display.h"
#include "snug/cli/values.h"
#include "snug/runtime/fail.h"
#include "snug/train/loop/run_outputs.h"

namespace snug::cli {
namespace {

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
  RunOptions run{.epochs = arguments.epochs,
                 .steps = arguments.steps,
                 .shuffle = !arguments.no_shuffle,
                 .weights = arguments.save_weights,
                 .state = arguments.state,
                 .seconds_between_saves = arguments.save_every,
                 .log = arguments.log,
                 .curve = arguments.picture,
                 .cancelled = Interrupts::raised};
  if (leads(arguments)) check_outputs(run);
  Job job = open_job(arguments, Use::training);
  if (arguments.no_eval) job.data.held_out = nullptr;
  run.info = job.info;
  const int64_t steps = total_steps(run, *job.data.train, arguments.batch, job.info.sizes());
  Trainer trainer(make_plan(job.model, optimizer_of(arguments, steps), job.device, job.options), job.device, job.start);

  RunDisplay display(arguments, job, trainer);
  if (leads(arguments)) display.attach(run);
  const Interrupts interrupts;
  const RunResult result = run_training(trainer, job.data, run);
  Json summary = display.finish(result);
  if (arguments.profile) add_profile(arguments, job, trainer, summary);
  if (arguments.json) print_json(summary);
  if (result.cancelled) {
    fail("stopped after step {} of {}{}", trainer.steps(), steps,
         arguments.state.empty() ? "" : "; the same command resumes from '" + arguments.state + "'");
  }
}

}  // namespace snug::cli
