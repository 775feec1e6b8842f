#include "snug/cli/recipe.h"

#include <algorithm>

#include "snug/ops/training.h"
#include "snug/runtime/fail.h"

namespace snug::cli {

Model Recipe::applied_to(const Model& model, const CrossEntropyOptions& loss) const {
  if (!focal && dice == 0) return with_mixup(model, mixup);
  std::vector<Model> variants;
  for (const Model& variant : model.variants()) {
    variants.emplace_back([variant, loss, focal = focal, dice = dice](const Scope& root) {
      ModelResult result = variant(root);
      const auto logits = std::ranges::find(result.outputs, "logits", &NamedValue::name);
      const Shape shape = logits == result.outputs.end() ? Shape() : logits->value.shape();
      if (shape.size() < 2) reject("--focal and --dice need a model whose output 'logits' scores classes");
      if (dice > 0 && shape.size() == 2) reject("--dice needs a model that labels each pixel");
      const Value labels = root.input("labels", {shape.begin() + 2, shape.end()}, DType::i64);
      if (focal) result.losses = {{"focal", focal_loss(logits->value, labels, *focal, loss)}};
      if (dice > 0) result.losses.push_back({"dice", dice * dice_loss(logits->value, labels, loss.ignored_label)});
      return result;
    });
  }
  return with_mixup(any_of(variants), mixup);
}

}  // namespace snug::cli
