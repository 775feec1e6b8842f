#pragma once

#include "snug/cli/arguments.h"
#include "snug/planner/plan.h"
#include "snug/train/dataset.h"

namespace snug::cli {

std::vector<std::string> model_names();

/// What the arguments name, opened and checked.
struct Job {
  Device device;
  Data data;  // empty if none was named or needed
  Size2 size;
  std::function<Model(Size2)> model_for;
  Model model;
  PlanOptions options;
};

enum class Use : uint8_t { planning, running };

Job open_job(const Arguments& arguments, Use use);

/// `steps` is where a cosine schedule ends.
Sgd optimizer_of(const Arguments& arguments, int64_t steps);

}  // namespace snug::cli
