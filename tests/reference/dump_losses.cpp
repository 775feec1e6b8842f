// Prints the value and gradients of losses written from ops, whole and in pieces, for test_losses.py to repeat.

#include <nlohmann/json.hpp>

#include <iostream>

#include "tests/support/fixtures.h"

using namespace snug;
using namespace snug::testing;

namespace {

constexpr int64_t kClasses = 4;

Value labels_of(const Scope& s) { return s.input("labels", {9, 15}, DType::i64); }

// As in RetinaNet and FCOS: over the batch's count of positives.
Value focal(const Scope& s, Value logits) {
  const Value target = one_hot(labels_of(s), kClasses, 1);
  const Value p = sigmoid(logits);
  const Value miss = where(target, 1 - p, p);
  const Value entropy = binary_cross_entropy_with_logits(logits, target, Reduction::none);
  return sum(where(target, 0.25, 0.75) * pow(miss, 2) * entropy) / clamp(sum(target), 1);
}

Value softmax_focal(const Scope& s, Value logits) {
  const Value labels = reshape(labels_of(s), {-1, 1, 9, 15});
  const Value log_p = gather(log_softmax(logits), 1, labels);
  const Value alpha = gather(s.constant({kClasses}, {0.1F, 0.2F, 0.3F, 0.4F}), 0, labels);
  return -sum(alpha * pow(1 - exp(log_p), 1.5) * log_p) / sum(labels >= 0);
}

Value dice(const Scope& s, Value logits, const std::vector<int>& axes) {
  const Value p = softmax(logits);
  const Value target = one_hot(labels_of(s), kClasses, 1);
  return 1 - mean((2 * sum(p * target, axes) + 1) / (sum(p, axes) + sum(target, axes) + 1));
}

// Boxes are the distances from a point to their left, top, right and bottom sides.
Value giou(const Scope& s, Value logits) {
  const auto area = [](Value box) {
    const Value sides = slice(box, 1, 0, 2) + slice(box, 1, 2, 4);
    return slice(sides, 1, 0, 1) * slice(sides, 1, 1, 2);
  };
  const Value predicted = exp(logits);
  const Value target = exp(s.input("boxes", {4, 9, 15}));
  const Value overlap = area(minimum(predicted, target));
  const Value both = area(predicted) + area(target) - overlap;
  const Value hull = area(maximum(predicted, target));
  const Value positive = s.input("scores", {1, 9, 15}) > 0;
  return sum(where(positive, 1 - overlap / both + (hull - both) / hull, 0)) / clamp(sum(positive), 1);
}

using Losses = std::function<std::vector<NamedValue>(const Scope&, Value)>;

Losses only(const std::function<Value(const Scope&, Value)>& loss) {
  return [=](const Scope& s, Value logits) { return std::vector<NamedValue>{{"loss", loss(s, logits)}}; };
}

std::vector<NamedValue> several(const Scope& s, Value logits) {
  const Value bias = s.parameter("head.bias", {kClasses}, {});
  return {{"classes", focal(s, logits)}, {"boxes", 2 * giou(s, logits)}, {"decay", 0.1 * sum(bias * bias)}};
}

nlohmann::json run(const Model& model, const Device& device, PlanOptions options) {
  options.precision = Precision::fp32;
  options.check = true;
  Trainer trainer(make_plan(model, Sgd{.lr = 0}, device, options), device);
  const auto batch = OwnedBatch::random(trainer.fields(), 5, 1);
  nlohmann::json result{{"loss", trainer.step(batch).loss()},
                        {"evaluated", trainer.evaluate(batch).loss},
                        {"pieces", trainer.plan().summary().micro_batches.size()}};
  for (const auto& [name, array] : batch.float_tensors) result["tensors"][name] = {array.shape, array.values};
  for (const auto& [name, labels] : batch.label_tensors) result["tensors"][name] = labels;
  for (const std::string& name : trainer.weight_names()) {
    result["tensors"][name] = {trainer.weight(name).shape, trainer.weight(name).values};
    result["gradients"][name] = trainer.gradient(name).values;
  }
  return result;
}

}  // namespace

int main(int count, char** words) {
  const Device device = open_device(count > 1 ? words[1] : "cpu");
  const std::map<std::string, Losses> cases{
      {"focal", only(focal)},
      {"softmax_focal", only(softmax_focal)},
      {"dice", only([](const Scope& s, Value logits) {
         return dice(s, logits, {2, 3});
       })},
      {"batch_dice", only([](const Scope& s, Value logits) {
         return dice(s, logits, {0, 2, 3});
       })},
      {"giou", only(giou)},
      {"several", several},
  };
  nlohmann::json results;
  for (const auto& [name, losses] : cases) {
    const Model model([&losses = losses](const Scope& s) {
      const Value logits = conv2d(s / "head", s.input("x", {6, 9, 15}), {.channels = kClasses, .bias = true});
      return ModelResult{.losses = losses(s, logits)};
    });
    results[name] = {{"whole", run(model, device, {.batch = 5})},
                     {"padded", run(model, device, {.batch = 7})},
                     {"pieces", run(model, device, {.batch = 5, .micro_batch = 2})},
                     {"least", run(model, device, {.batch = 5, .budget = Budget::minimum()})}};
  }
  std::cout << results << '\n';
}
