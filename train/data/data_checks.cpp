#include "snug/train/data/data_checks.h"

#include <fmt/format.h>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

bool budget_covers_data(const Trainer& trainer) {
  const Request& request = PlanImpl::of(trainer.plan()).request;
  return !request.device.gpu && request.options.budget.kind != Budget::Kind::unlimited;
}

// What the plan set aside, what it left of the budget, and the part of the CPU's overhead that is for files.
Bytes room_for_data(const Trainer& trainer) {
  constexpr Bytes kAllowance = 4_MiB;
  const PlanSummary summary = trainer.plan().summary();
  return PlanImpl::of(trainer.plan()).request.options.data_bytes + summary.budget_bytes - summary.peak_bytes +
         kAllowance;
}

}  // namespace

void check_data(const Data& data, const Trainer& trainer) {
  for (const Dataset* part : {data.train.get(), data.held_out.get()}) {
    for (size_t variant = 0; part && variant < trainer.variant_count(); ++variant) part->check(trainer.fields(variant));
  }
  if (!budget_covers_data(trainer)) return;
  const Bytes needed = data.working_bytes(1);
  if (needed <= room_for_data(trainer)) return;
  const PlanSummary summary = trainer.plan().summary();
  const Bytes least = summary.minimum_budget_bytes - PlanImpl::of(trainer.plan()).request.options.data_bytes + needed;
  throw BudgetError(
      fmt::format("listing and decoding the data takes {} even on one thread, but the plan leaves {} of its budget of "
                  "{}; plan with PlanOptions::data_bytes from Data::working_bytes, and a budget of at least {}",
                  format_bytes(needed), format_bytes(room_for_data(trainer)), format_bytes(summary.budget_bytes),
                  format_bytes(least)),
      summary.budget_bytes, least);
}

bool may_read_in_parallel(const Dataset& data, const Trainer& trainer) {
  return !budget_covers_data(trainer) || data.working_bytes(cpu::thread_count()) <= room_for_data(trainer);
}

}  // namespace snug
