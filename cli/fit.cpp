#include "snug/planner/fit.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/values.h"

namespace snug::cli {

void run_fit(const Arguments& arguments) {
  const Job job = open_job(arguments, Use::planning);
  const Optimizer optimizer = optimizer_of(arguments, 1);
  const int64_t batch = largest_batch(job.model, optimizer, job.device, job.options);
  const NamedModel& model = choose_model(arguments);
  const auto in_steps = [&](int64_t steps) { return job.model_for(steps * model.size_step); };
  const int64_t side = arguments.exported ? 0
                                          : model.size_step * (arguments.decoder ? longest_context : largest_size)(
                                                                  in_steps, job.info.size.height / model.size_step,
                                                                  optimizer, job.device, job.options);
  if (batch == 0 && side == 0) {
    PlanOptions least = job.options;
    least.batch = 1;
    make_plan(job.model, optimizer, job.device, least);  // refuses, with the smallest budget
  }
  print_note(job.device);
  if (arguments.json) return print_json({{"max_batch", batch}, {"max_size", side}});
  if (arguments.exported) return print_line(fmt::format("The largest unsplit batch is {}.", batch));
  const auto describe = [&](Size2 size) {
    if (model.takes_volumes) return size == Size2() ? std::string("this size") : fmt::format("{0}x{0}x{0}", size.width);
    return model.takes_tokens ? fmt::format("{} tokens", size.width) : fmt::format("{}x{}", size.height, size.width);
  };
  print_line(fmt::format("The largest unsplit batch at {}{} is {}.\nThe {} at batch {} is {}.", describe(job.info.size),
                         job.info.other_sizes.empty() ? "" : " and the other sizes", batch,
                         arguments.decoder    ? "longest context"
                         : model.takes_tokens ? "largest size"
                                              : "largest size without strips",
                         arguments.batch, describe(side)));
}

}  // namespace snug::cli
