#pragma once

#include <nlohmann/json_fwd.hpp>

#include "snug/planner/plan.h"
#include "snug/runtime/error.h"
#include "snug/runtime/text.h"

namespace snug::cli {

using Json = nlohmann::ordered_json;

/// Throws Error if anything that was printed on standard output could not be written.
void flush_output();
/// From now on nothing reaches standard output.
void mute_output();

/// Prints on standard output at once, so that a reader of a pipe sees it. Only line ends pass as control characters.
void print_line(const std::string& text);
void print_json(const Json& object);

Json plan_json(const PlanSummary& summary);
void print_refusal_json(const BudgetError& error);

/// One line on standard error.
void print_note(const std::string& text);
/// Tells on standard error why "auto" chose the CPU. Called once the input has passed, so an error stays one line.
void print_note(const Device& device);

}  // namespace snug::cli
