#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/values.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/atomic_file.h"
#include "snug/train/files/outputs.h"
#include "snug/train/loop/loops.h"

namespace snug::cli {
namespace {

struct Measurement {
  double step_ms;
  Bytes peak_bytes;
};

// The system remembers the process's highest mark, which is this plan's because the budgets rise.
Measurement measure(const Arguments& arguments, const Job& job, const Plan& plan) {
  const int64_t steps = std::max<int64_t>(1, arguments.steps.value_or(job.device.is_gpu() ? 20 : 5));
  Trainer trainer(plan, job.device, job.start);
  Loader batches(job.data.train, trainer, {.seed = arguments.seed, .batches = steps});
  return {train(trainer, batches).step_ms, trainer.memory().measured_peak_bytes};
}

}  // namespace

void run_sweep(const Arguments& arguments) {
  if (!arguments.picture.empty()) const AtomicFile writable(arguments.picture);
  const Job job = open_job(arguments, arguments.measure ? Use::trying : Use::planning);
  spare_inputs({arguments.picture}, {arguments.weights}, job.data);
  const std::vector<Plan> plans =
      sweep(job.model, optimizer_of(arguments, arguments.steps.value_or(1)), job.device, job.options, arguments.points);
  if (!arguments.picture.empty()) AtomicFile(arguments.picture).commit(draw_sweep(plans));
  print_note(job.device);
  if (!arguments.json) {
    print_line(fmt::format("{:>12}{:>12}{:>15}{:>14}{}", "memory", "recomputed", "micro-batches", "estimated ms",
                           arguments.measure ? fmt::format("{:>13}{:>17}", "measured ms", "measured memory") : ""));
  }
  const Bytes free = job.device.free_bytes();
  for (const Plan& plan : plans) {
    const PlanSummary summary = plan.summary();
    Json line = plan_json(summary);
    std::string row = fmt::format("{:>12}{:>12}{:>15}{:>14.1f}", format_bytes(summary.peak_bytes),
                                  summary.recomputed_ops, summary.micro_batches.size(), summary.step_ms);
    if (arguments.measure && summary.peak_bytes > less_reserve(free)) {
      row += "   more than is free";
    } else if (arguments.measure) {
      const Measurement measured = measure(arguments, job, plan);
      line["measured_step_ms"] = measured.step_ms;
      line["measured_peak_bytes"] = measured.peak_bytes;
      row += fmt::format("{:>13.1f}{:>17}", measured.step_ms, format_bytes(measured.peak_bytes));
    }
    arguments.json ? print_json(line) : print_line(row);
  }
}

}  // namespace snug::cli
