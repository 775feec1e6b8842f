#include "snug/runtime/ir/model.h"

#include <set>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug {

ModelResult Model::operator()(const Scope& root) const {
  if (!functions_.front()) reject("the model's function is empty");
  ModelResult result = functions_.front()(root);
  const auto check = [&](const NamedValue& named, const char* kind) {
    if (!Graph::of(root).owns(named.value))
      reject("the {} '{}' is an empty Value, or one kept from another trace", kind, named.name);
  };
  std::set<std::string_view> names;
  for (const NamedValue& output : result.outputs) {
    check(output, "output");
    if (!names.insert(output.name).second) reject("the model has two outputs named '{}'", output.name);
  }
  for (const NamedValue& loss : result.losses) check(loss, "loss");
  return result;
}

std::vector<Model> Model::variants() const { return std::vector<Model>(functions_.begin(), functions_.end()); }

Model any_of(const std::vector<Model>& variants) {
  if (variants.empty()) reject("any_of needs at least one model");
  Model model;
  for (const Model& variant : variants)
    model.functions_.insert(model.functions_.end(), variant.functions_.begin(), variant.functions_.end());
  return model;
}

}  // namespace snug
