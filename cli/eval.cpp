#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/progress.h"
#include "snug/cli/ranks.h"
#include "snug/cli/scoring.h"
#include "snug/runtime/fail.h"

namespace snug::cli {

void run_eval(const Arguments& arguments) {
  Job job = open_job(arguments, Use::evaluating);
  const auto data = job.data.held_out ? job.data.held_out : job.data.train;
  job.options.batch = std::min(job.options.batch, data->size());
  Trainer trainer = trainer_to_score(job);
  print_note(job.device);
  Progress progress(arguments.json);
  const int64_t batches = batches_per_epoch(*data, trainer.batch_size(), input_sizes(trainer));
  const Metrics metrics = evaluate(trainer, data, [&](int64_t done) { progress.show("scoring batch", done, batches); });
  progress.end_line();
  if (!std::isfinite(metrics.loss))
    fail(
        "the loss is not finite, so the scores mean nothing: '{}' has diverged, overflows in this precision, or was "
        "given values that are not finite",
        arguments.weights);
  const Totals totals = add_up_ranks(trainer, *job.skipped_images);
  if (!arguments.json) {
    print_line(fmt::format("On {}{} {}{}: {}", job.data.held_out ? "" : "all ",
                           metrics.tokens > 0 ? metrics.tokens : metrics.samples, job.data.held_out ? "held-out " : "",
                           metrics.per_pixel    ? "pixels"
                           : metrics.tokens > 0 ? "tokens"
                                                : "samples",
                           headline(metrics)));
    return print_classes(metrics, job.info.class_names);
  }
  Json result{{"loss", metrics.loss}, {"samples", metrics.samples}, {"held_out", job.data.held_out != nullptr}};
  if (metrics.tokens > 0) result["tokens"] = metrics.tokens;
  add_scores(metrics, job.info.class_names, result);
  if (arguments.skip_bad_images) result["skipped_images"] = totals.skipped_images;
  result["peak_bytes"] = trainer.plan().summary().peak_bytes;
  result["measured_peak_bytes"] = totals.peak_bytes;
  print_json(result);
}

}  // namespace snug::cli
