#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"
#include "snug/cli/ranks.h"
#include "snug/cli/values.h"
#include "snug/planner/plan_impl.h"
#include "snug/runtime/atomic_file.h"
#include "snug/train/data/feed.h"
#include "snug/train/files/adapters.h"
#include "snug/train/files/outputs.h"
#include "snug/train/files/weights.h"

namespace snug::cli {

void run_plan(const Arguments& arguments) {
  if (!arguments.picture.empty() && leads(arguments)) const AtomicFile writable(arguments.picture);
  const Job job = open_job(arguments, Use::planning);
  spare_inputs({arguments.picture}, {arguments.weights}, job.data);
  const Plan plan = make_plan(job.model, optimizer_of(arguments, 1), job.device, job.options);
  if (!arguments.weights.empty()) match_weights(SafetensorsFile(arguments.weights), PlanImpl::of(plan).step, job.start);
  if (!arguments.adapter.empty()) match_adapters(SafetensorsFile(arguments.adapter), PlanImpl::of(plan).step);
  // Only the model knows what a tensor file must hold. Pictures fit any, and would take long to read.
  if (job.data.train && std::filesystem::is_regular_file(arguments.data))
    job.data.train->check(fields_of(PlanImpl::of(plan).step));
  if (!leads(arguments)) return;
  if (!arguments.picture.empty()) AtomicFile(arguments.picture).commit(html_report(plan));
  print_note(job.device);
  if (arguments.json) return print_json(plan_json(plan.summary()));
  const std::string text = report(plan);
  print_line(text.substr(0, text.find_last_not_of('\n') + 1));
}

}  // namespace snug::cli
