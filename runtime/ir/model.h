#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "snug/runtime/ir/value.h"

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
/// and for evaluation, and refuses one that builds another model each time.
class Model {
 public:
  explicit Model(std::function<ModelResult(Scope)> function) : functions_{std::move(function)} {}

  /// Traces the first variant. Throws InputError for two outputs of one name, or a result that is not of this trace.
  ModelResult operator()(const Scope& root) const;
  /// Those given to `any_of`, or else the model itself.
  std::vector<Model> variants() const;

 private:
  friend Model any_of(const std::vector<Model>& variants);
  Model() = default;

  std::vector<std::function<ModelResult(Scope)>> functions_;
};

/// One network at several input shapes. The variants must have the same weights, and inputs and outputs of the same
/// names. They share one optimizer and one arena, and each batch runs the variant whose shapes it has.
Model any_of(const std::vector<Model>& variants);

}  // namespace snug
