#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "snug/runtime/value.h"

namespace snug {

struct NamedValue {
  std::string name;
  Value value;
};

struct ModelResult {
  std::vector<NamedValue> outputs;  // what evaluation returns
  std::vector<NamedValue> losses;   // scalars; training minimises their sum
};

/// A function from the root scope to outputs and losses. The planner calls it several times, for each micro-batch size
/// and for evaluation, so it must build the same model each time.
class Model {
 public:
  explicit Model(std::function<ModelResult(Scope)> function) : function_(std::move(function)) {}

  ModelResult operator()(Scope root) const { return function_(std::move(root)); }

 private:
  std::function<ModelResult(Scope)> function_;
};

}  // namespace snug
