#include "snug/runtime/ir/model.h"

#include "snug/runtime/fail.h"

namespace snug {

std::vector<Model> Model::variants() const { return std::vector<Model>(functions_.begin(), functions_.end()); }

Model any_of(const std::vector<Model>& variants) {
  if (variants.empty()) reject("any_of needs at least one model");
  Model model;
  for (const Model& variant : variants)
    model.functions_.insert(model.functions_.end(), variant.functions_.begin(), variant.functions_.end());
  return model;
}

}  // namespace snug
