#pragma once

#include <nlohmann/json_fwd.hpp>

#include "snug/planner/plan.h"
#include "snug/runtime/error.h"

namespace snug::cli {

using Json = nlohmann::ordered_json;

/// Prints one line on standard output at once, so that a reader of a pipe sees it.
void print_line(const std::string& text);
void print_json(const Json& object);

Json plan_json(const PlanSummary& summary);
void print_refusal_json(const BudgetError& error);

/// Tells on standard error why "auto" chose the CPU. Called once the input has passed, so an error stays one line.
void print_note(const Device& device);

}  // namespace snug::cli
