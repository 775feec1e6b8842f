#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/progress.h"
#include "snug/cli/scoring.h"
#include "snug/runtime/arithmetic.h"

namespace snug::cli {

Metrics score(const Arguments& arguments, Trainer& trainer, const std::shared_ptr<const Dataset>& data) {
  if (arguments.json) return evaluate(trainer, data);
  Metrics metrics;
  {
    Progress progress("evaluating batch", ceil_div(data->size(), trainer.batch_size()));
    metrics = evaluate(trainer, data, [&](int64_t done) { progress.show(done); });
  }
  print_line(fmt::format("Accuracy {:.2f}% and loss {:.4f} on {} samples", 100 * metrics.accuracy, metrics.loss,
                         metrics.samples));
  return metrics;
}

void run_eval(const Arguments& arguments) {
  Job job = open_job(arguments, Use::running);
  const auto data = job.data.held_out ? job.data.held_out : job.data.train;
  job.options.batch = std::min(job.options.batch, data->size());
  Trainer trainer(make_evaluation_plan(job.model, job.device, job.options), job.device,
                  {.seed = arguments.seed, .weights = arguments.weights});
  print_note(job.device);
  const Metrics metrics = score(arguments, trainer, data);
  if (!arguments.json) return;
  print_json({{"loss", metrics.loss},
              {"accuracy", metrics.accuracy},
              {"samples", metrics.samples},
              {"peak_bytes", trainer.plan().summary().peak_bytes},
              {"measured_peak_bytes", trainer.memory().measured_peak_bytes}});
}

}  // namespace snug::cli
