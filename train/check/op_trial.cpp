#include "snug/train/check/op_trial.h"

#include "snug/ops/ops.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"
#include "snug/runtime/random.h"

namespace snug {
namespace {

std::string input_name(size_t index) { return fmt::format("input {}", index); }

}  // namespace

OpTrial::OpTrial(CustomOp op, std::vector<OpInput> inputs) : op(std::move(op)), inputs(std::move(inputs)) {
  for (const OpInput& input : this->inputs) {
    const std::string name = input_name(values.size());
    if (!(input.low < input.high)) reject("{}: its range {} to {} is empty", name, input.low, input.high);
    if (input.shared && input.classes > 0) reject("{}: labels cannot be shared", name);
    const uint64_t key = random_key(0, name);
    std::vector<float>& drawn = values.emplace_back();
    for (int64_t i = 0; i < element_count(input.shape) * (input.shared ? 1 : kSamples); ++i) {
      drawn.push_back(input.classes > 0 ? static_cast<float>(random_bits(key, i) % input.classes)
                                        : input.low + (input.high - input.low) * random_uniform(key, i));
    }
  }
}

std::string OpTrial::gradient_name(size_t input) { return "gradient of " + input_name(input); }

float OpTrial::probe(int64_t element) { return random_normal(random_key(0, "probe"), element); }

// The values plus a parameter of zeros, whose gradient is then theirs. The sum is the op's to overwrite.
Value OpTrial::operand(const Scope& root, size_t index) const {
  const OpInput& input = inputs[index];
  const std::string name = input_name(index);
  if (input.classes > 0) return root.input(name, input.shape, DType::i64);
  const Value x = input.shared ? root.constant(input.shape, values[index]) : root.input(name, input.shape);
  return cast(x + root.parameter(name, x.shape(), {}), Graph::of(x).settings.precision);
}

Model OpTrial::model(const Setup& setup) const {
  return Model([this, setup](const Scope& root) {
    std::vector<Value> operands;
    operands.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) operands.push_back(operand(root, i));
    const Value y = op(operands);
    if (!setup.gradients) return ModelResult{.outputs = {{"output", y}}};

    const bool per_sample = samples_of(y) == Samples::leading_axis;
    std::vector<float> weights(element_count(y.shape()));
    const int64_t skipped = per_sample ? setup.first * std::ssize(weights) / y.shape()[0] : 0;
    for (int64_t i = 0; i < std::ssize(weights); ++i) weights[i] = probe(skipped + i);
    Value loss = sum(y * root.constant(y.shape(), weights));
    // So that a gradient that the op leaves out reads as zeros.
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (has_gradient(i)) loss = loss + 0 * sum(root.parameter(input_name(i), operands[i].shape(), {}));
    }
    return ModelResult{{{"output", y}}, {{"loss", loss}}};
  });
}

OpTrial::Results OpTrial::run(const Device& device, Setup setup) const {
  bool any_gradient = false;
  for (size_t i = 0; i < inputs.size(); ++i) any_gradient = any_gradient || has_gradient(i);
  setup.gradients = setup.gradients && any_gradient;

  Batch batch;
  std::vector<std::vector<int64_t>> labels(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shared) continue;
    Shape shape = inputs[i].shape;
    const std::span rows =
        std::span(values[i]).subspan(setup.first * element_count(shape), setup.samples * element_count(shape));
    shape.insert(shape.begin(), setup.samples);
    if (inputs[i].classes > 0) labels[i].assign(rows.begin(), rows.end());
    batch.emplace(input_name(i), inputs[i].classes > 0 ? TensorView(labels[i], shape) : TensorView(rows, shape));
  }

  const int64_t room = setup.samples + setup.padding;
  const PlanOptions options{.batch = room,
                            .precision = setup.precision,
                            .min_micro_batch = room,
                            .in_place = setup.in_place,
                            .watch = {"output"},
                            .loss_scale = 1,
                            .check = true};
  Trainer trainer(setup.gradients ? make_plan(model(setup), Sgd{.lr = 0}, device, options)
                                  : make_evaluation_plan(model(setup), device, options),
                  device);
  setup.gradients ? void(trainer.step(batch)) : void(trainer.evaluate(batch));

  Results results{{"output", {trainer.watched("output").values, !batch.empty() && op.samples != SampleUse::reduced}}};
  for (size_t i = 0; setup.gradients && i < inputs.size(); ++i) {
    if (!has_gradient(i)) continue;
    std::vector<float> gradient = trainer.gradient(input_name(i)).values;
    if (!inputs[i].shared) gradient.resize(setup.samples * element_count(inputs[i].shape));
    results[gradient_name(i)] = {gradient, !inputs[i].shared};
  }
  return results;
}

}  // namespace snug
