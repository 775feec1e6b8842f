#include "snug/cli/output.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <iostream>

#include "snug/runtime/fail.h"

namespace snug::cli {
namespace {

bool muted = false;

// The library leaves the controls U+007F to U+009F as they are, and a terminal obeys those too.
std::string json_line(const Json& object) {
  const std::string text = object.dump(-1, ' ', false, Json::error_handler_t::replace);
  return printable(text) == text ? text : object.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace

void flush_output() {
  if (!muted && !std::cout.flush()) fail("cannot write standard output: {}", std::strerror(errno));
}

void mute_output() {
  muted = true;
  std::cout.setstate(std::ios::badbit);
}

void print_line(const std::string& text) {
  std::cout << printable_lines(text) << '\n';
  flush_output();
}

void print_json(const Json& object) { print_line(json_line(object)); }

Json plan_json(const PlanSummary& summary) {
  const Breakdown& parts = summary.breakdown;
  Json slow_ops = Json::array();
  for (const SlowOp& op : summary.slow_ops)
    slow_ops.push_back({{"scope", op.scope}, {"op", op.op}, {"reason", op.reason}, {"step_ms", op.step_ms}});
  return {{"fits", true},
          {"budget_bytes", summary.budget_bytes},
          {"minimum_budget_bytes", summary.minimum_budget_bytes},
          {"peak_bytes", summary.peak_bytes},
          {"arena_bytes", summary.arena_bytes},
          {"live_peak_bytes", summary.live_peak_bytes},
          {"unconstrained_peak_bytes", summary.unconstrained_peak_bytes},
          {"micro_batches", summary.micro_batches},
          {"recomputed_ops", summary.recomputed_ops},
          {"in_place_ops", summary.in_place_ops},
          {"offloaded_bytes", summary.offloaded_bytes},
          {"streamed_bytes", summary.streamed_bytes},
          {"bit_equal", summary.bit_equal},
          {"step_ms", summary.step_ms},
          {"planning_ms", summary.planning_ms},
          {"ranks", summary.ranks},
          {"sharded", summary.sharded},
          {"master_and_optimizer_bytes", summary.master_and_optimizer_bytes},
          {"weight_copy_bytes", summary.weight_copy_bytes},
          {"link_bytes_per_second", summary.link_bytes_per_second},
          {"communication_ms", summary.communication_ms},
          {"slow_ops", slow_ops},
          {"tiles", summary.tiles},
          {"breakdown",
           {{"weights", parts.weights},
            {"gradients", parts.gradients},
            {"optimizer", parts.optimizer},
            {"activations", parts.activations},
            {"inputs", parts.inputs},
            {"workspace", parts.workspace},
            {"padding", parts.padding},
            {"overhead", parts.overhead}}}};
}

void print_refusal_json(const BudgetError& error) {
  // The refusal is the error to tell, even if this cannot be written.
  std::cout << json_line({{"fits", false},
                          {"budget_bytes", error.budget_bytes()},
                          {"minimum_budget_bytes", error.minimum_bytes()}}) +
                   '\n'
            << std::flush;
}

void print_note(const std::string& text) { std::cerr << "snug: " + printable(text) + '\n'; }

void print_note(const Device& device) {
  if (!device.note().empty() && device.rank() == 0) print_note(device.note());
}

}  // namespace snug::cli
