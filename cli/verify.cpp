#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/values.h"
#include "snug/runtime/fail.h"
#include "snug/train/loop/compare_budgets.h"

namespace snug::cli {

void run_verify(const Arguments& arguments) {
  const Job job = open_job(arguments, Use::trying);
  const int64_t steps = arguments.steps.value_or(3);
  const Plan plan = make_plan(job.model, optimizer_of(arguments, steps), job.device, job.options);
  const BudgetComparison result = compare_with_no_saving(plan, job.device, job.data.train, steps, job.start);
  print_note(job.device);

  const bool equal = result.where.empty();
  if (arguments.json) {
    print_json({{"bit_equal", equal},
                {"max_difference", result.largest_difference},
                {"batch", result.batch},
                {"steps", steps},
                {"recomputed_ops", result.recomputed_ops}});
  } else {
    print_line(fmt::format(
        "After {} steps at batch {}, with {} ops recomputed and the batch in {} micro-batch{}, against no saving at "
        "all: {}",
        steps, result.batch, result.recomputed_ops, result.micro_batches, result.micro_batches == 1 ? "" : "es",
        equal ? "every weight is bit-equal"
              : fmt::format("the largest difference is {:.3g}, in {}", result.largest_difference, result.where)));
  }
  if (!equal && result.micro_batches == 1) fail("an unsplit plan changed {}, which it must never do", result.where);
}

}  // namespace snug::cli
