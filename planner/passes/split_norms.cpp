// A norm's statistics, taken apart from its arithmetic on each element, so that the one can add up over strips and the
// other run in them.
#include <functional>
#include <utility>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/norm/group_norm.h"
#include "snug/ops/reduce/reduce.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

struct Moments {
  Value mean;
  Value variance;
};

Value statistic(const Scalar& formula, const std::vector<Value>& inputs, const std::string& scope) {
  return emit_formula({"norm_statistics", formula, DType::f32}, inputs, scope);
}

Value without_gradient(Value x, const std::string& scope) { return emit(Alias(samples_of(x)), {x}, scope); }

// Of a set from those of its parts, with no sum of squares that a large mean could swamp.
Moments pooled(const Moments& parts, const std::function<Value(Value)>& average, const std::string& scope) {
  const Value mean = average(parts.mean);
  const Scalar offset = operand_at(1) - operand_at(2);
  return {mean, average(statistic(fma(offset, offset, operand_at(0)), {parts.variance, parts.mean, mean}, scope))};
}

class MomentsOfTiles final : public TileReader {
 public:
  MomentsOfTiles(const Node& node, int axis) : scope_(node.scope), axis_(axis), extent_(node.inputs[0].shape()[axis]) {}

  void take(Value tile, Stretch stretch) override {
    const Sum average({{false, false, true, true}, DType::f32, true});
    const Value mean = means_.emplace_back(emit(average, {tile}, scope_));
    // The variance has no slope by its own mean.
    const Scalar centred = operand_at(0) - operand_at(1);
    const Value squares = statistic(centred * centred, {tile, without_gradient(mean, scope_)}, scope_);
    variances_.push_back(emit(average, {squares}, scope_));
    shares_.push_back(static_cast<float>(stretch.count) / static_cast<float>(extent_));
  }

  std::vector<Value> finish() override {
    const int64_t count = std::ssize(shares_);
    const Value shares = Graph::of(means_[0]).root().constant(axis_ == 2 ? Shape{count, 1} : Shape{count}, shares_);
    const auto average = [&](Value x) {
      const Value weighed = statistic(operand_at(0) * operand_at(1), {x, shares}, scope_);
      return emit(Sum({{false, false, true, true}}), {weighed}, scope_);
    };
    const Moments all =
        pooled({emit_joined(means_, axis_, scope_), emit_joined(variances_, axis_, scope_)}, average, scope_);
    return {all.mean, all.variance};
  }

 private:
  std::string scope_;
  int axis_;
  int64_t extent_;
  std::vector<Value> means_;
  std::vector<Value> variances_;
  std::vector<float> shares_;
};

// An image -> the mean and variance of each of its samples' channels. Strips always replace it, so it has no kernel.
class ImageMoments final : public Op {
 public:
  std::string_view name() const override { return "norm_statistics"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return std::vector(2, TensorType{{inputs[0].shape[0], inputs[0].shape[1], 1, 1}});
  }
  Traits traits() const override { return {.spatial = true}; }
  std::shared_ptr<TileReader> tile_reader(const Node& node, int /*input*/, int axis) const override {
    return axis < 2 ? nullptr : std::make_shared<MomentsOfTiles>(node, axis);
  }
  void run_cpu(const Call& call) const override { fail("{} was not cut into strips", call.label); }
};

Moments image_moments(const Node& node) {
  const std::vector<Value> moments = emit_all(ImageMoments(), {node.inputs[0]}, node.scope);
  return {moments[0], moments[1]};
}

std::vector<Value> batch_statistics(const Node& node) {
  const auto average = [&](Value x) {
    const Value total =
        emit(Sum({{true, false, false, false}, DType::f32, false, true}), {x, node.inputs[1]}, node.scope);
    return statistic(operand_at(0) / maximum(leaf({.kind = Primitive::samples}), 1), {total}, node.scope);
  };
  const Moments all = pooled(image_moments(node), average, node.scope);
  const Shape shape = node.outputs[0].shape();
  return {reshaped(all.mean, shape, node.scope), reshaped(all.variance, shape, node.scope)};
}

// The norm takes its statistics for constants. The new gamma and beta equal the old, and their gradients carry the
// path through the statistics.
std::vector<Value> with_constant_statistics(const Node& node, NormForm form) {
  std::vector<Value> inputs = node.inputs;
  for (const int i : {kNormMean, kNormVariance}) inputs[i] = without_gradient(inputs[i], node.scope);
  std::vector<Value> operands = node.inputs;
  operands.insert(operands.end(), {inputs[kNormMean], inputs[kNormVariance]});
  const auto fixed = static_cast<int>(node.inputs.size());
  const Scalar gamma = operand_at(kNormGamma);
  const Scalar spread = operand_at(kNormVariance) + form.epsilon;
  const Scalar shift = operand_at(kNormMean) - operand_at(fixed);
  inputs[kNormGamma] = statistic(gamma * sqrt((operand_at(fixed + 1) + form.epsilon) / spread), operands, node.scope);
  inputs[kNormBeta] = statistic(operand_at(kNormBeta) - shift * gamma / sqrt(spread), operands, node.scope);
  form.batch_statistics = false;
  return emit_all(NormApply(form), inputs, node.scope);
}

std::vector<Value> group_norm_by_elements(const Node& node, const GroupNorm& norm) {
  const std::string& scope = node.scope;
  const Shape shape = node.inputs[0].shape();
  const Shape grouped{shape[0], norm.groups(), shape[1] / norm.groups()};
  const auto by_group = [&](Value x) { return reshaped(x, grouped, scope); };
  const auto by_channel = [&](Value x) { return reshaped(x, {shape[0], shape[1], 1, 1}, scope); };
  const Moments channels = image_moments(node);
  const auto average = [&](Value x) { return emit(Sum({{false, false, true}, DType::f32, true}), {x}, scope); };
  const Moments groups = pooled({by_group(channels.mean), by_group(channels.variance)}, average, scope);

  const Value gamma = reshaped(node.inputs[1], {grouped[1], grouped[2]}, scope);
  const Value scale = statistic(operand_at(0) / sqrt(operand_at(1) + norm.epsilon()), {gamma, groups.variance}, scope);
  const Value mean = emit_formula({.name = "norm_statistics", .value = operand_at(0), .result = TensorType{grouped}},
                                  {groups.mean}, scope);
  return {emit_formula(
      {"group_norm", fma(operand_at(0) - operand_at(1), operand_at(2), operand_at(3))},
      {node.inputs[0], by_channel(mean), by_channel(scale), reshaped(node.inputs[2], {shape[1], 1, 1}, scope)}, scope)};
}

}  // namespace

void split_norms(Graph& graph) {
  rewrite(graph, [](const Node& node, const Readers& /*readers*/) -> std::vector<Value> {
    const TensorType x = type_of(node.inputs[0]);
    if (x.rank() != 4 || x.shape[2] * x.shape[3] == 1 || samples_of(node.inputs[0]) != Samples::leading_axis) return {};
    if (dynamic_cast<const NormStatistics*>(node.op.get())) return batch_statistics(node);
    if (const auto* norm = dynamic_cast<const GroupNorm*>(node.op.get())) return group_norm_by_elements(node, *norm);
    const auto* norm = dynamic_cast<const NormApply*>(node.op.get());
    return norm && norm->form.batch_statistics ? with_constant_statistics(node, norm->form) : std::vector<Value>();
  });
}

}  // namespace snug
