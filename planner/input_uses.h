#pragma once

#include <map>
#include <set>

#include "snug/planner/request.h"
#include "snug/runtime/ir/state.h"

namespace snug {

/// What one op allows in the elements of an input that reach it.
struct LabelRule {
  LabelRange range;
  bool lenient = false;        // as in LabelUse
  std::vector<bool> elements;  // of a sample, in PyTorch's order; empty for all

  bool operator==(const LabelRule&) const = default;
};

/// What a model does with its inputs, as far as a batch must be checked against it.
struct InputUses {
  std::map<std::string, std::vector<LabelRule>> labels;  // by input
  std::map<std::string, std::set<std::string>> sources;  // by output: the inputs that evaluation computes it from
};

/// Adds what one call of a model shows. With one sample it is the cheapest to follow.
void add_input_uses(const Graph& graph, const ModelResult& result, InputUses& uses);

}  // namespace snug
