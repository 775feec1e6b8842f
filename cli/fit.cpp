#include "snug/planner/fit.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/values.h"

namespace snug::cli {

void run_fit(const Arguments& arguments) {
  const Job job = open_job(arguments, Use::planning);
  const Optimizer optimizer = optimizer_of(arguments, 1);
  const int64_t batch = largest_batch(job.model, optimizer, job.device, job.options);
  const int64_t side = largest_size(job.model_for, job.info.size.height, optimizer, job.device, job.options);
  if (batch == 0 && side == 0) {
    PlanOptions least = job.options;
    least.batch = 1;
    make_plan(job.model, optimizer, job.device, least);  // refuses, with the smallest budget
  }
  print_note(job.device);
  if (arguments.json) return print_json({{"max_batch", batch}, {"max_size", side}});
  print_line(fmt::format("The largest unsplit batch at {}x{}{} is {}.\nThe largest size at batch {} is {}x{}.",
                         job.info.size.height, job.info.size.width,
                         job.info.other_sizes.empty() ? "" : " and the other sizes", batch, arguments.batch, side,
                         side));
}

}  // namespace snug::cli
