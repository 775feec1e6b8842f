#include "snug/ops/norm/fold.h"

#include "snug/ops/norm/gate.h"
#include "snug/runtime/ir/backprop.h"

namespace snug {
namespace {

// A shortcut's fold gets the gradient that its block's gate has already summed.
Value channel_sums(Value g, const std::string& scope) {
  if (made_by<Gate>(g)) return Graph::of(g).producer(g)->outputs[Gate::kSums];
  return emit(Gate({}), {g}, scope);
}

}  // namespace

std::vector<TensorType> FoldFilters::infer(Types inputs) const {
  const TensorType& per_output = inputs[kGamma];
  return {per_output, per_output, {inputs[kWeightedGram].shape, dtype_}, per_output, inputs[kWeightedGram]};
}

std::vector<TensorType> FoldedConvolution::infer(Types inputs) const {
  TensorType y = inputs[kX];
  y.shape[1] = shape_.outputs;
  if (!form_.relu) return {y};
  return {y, mask_type(y)};
}

std::optional<mma::slim::Spec> FoldedConvolution::slim_spec(const Call& call, int architecture) const {
  return mma::slim::spec_for_product(call.inputs[kX], call.outputs[0], false, architecture,
                                     {.biased = true,
                                      .adds = form_.residual,
                                      .rectifies = static_cast<bool>(form_.relu),
                                      .capped = form_.relu.ceiling < INFINITY});
}

mma::slim::EndingData FoldedConvolution::ending_data(const Call& call) const {
  return {call.inputs[kBias].as<float>(), call.inputs.back().as<uint16_t>(), call.outputs.back().as<uint8_t>(),
          form_.relu.ceiling};
}

Traits FoldedConvolution::traits() const { return form_.residual ? Traits{.overwrites = {{0, kResidual}}} : Traits{}; }

void FoldedConvolution::gradient(Backprop& step) const {
  const std::string& scope = step.scope();
  const auto in = [&](Input input) { return step.input(input); };
  const Value g = form_.relu ? emit_all(Gate({.masked = true}), {step.gradient(), step.output(1)}, scope)[Gate::kGated]
                             : step.gradient();
  const Value sums = channel_sums(g, scope);
  if (form_.residual) step.set(kResidual, g);
  step.set(kBeta, sums);

  const std::vector<Value> weights =
      emit_all(FoldWeightGradient(shape_),
               {transposed_product(g, in(kX), scope), sums, in(kWeight), in(kGamma), in(kInputMean), in(kVariance),
                in(kWeightedCovariance), step.piece_info()},
               scope);
  step.set(kWeight, weights[FoldWeightGradient::kDweight]);
  step.set(kGamma, weights[FoldWeightGradient::kDgamma]);

  const Value correction = transposed_product(in(kWeight), weights[FoldWeightGradient::kSlopedWeight], scope);
  const std::vector<Value> rounded =
      emit_all(FoldCorrection(shape_), {correction, in(kFilters), sums, in(kInputMean), step.piece_info()}, scope);
  step.set(kX, emit(FoldInputGradient(shape_, rows_),
                    {g, in(kFilters), in(kX), rounded[FoldCorrection::kRounded], rounded[FoldCorrection::kScales],
                     rounded[FoldCorrection::kConstant], step.piece_info()},
                    scope));
}

TwoProducts FoldInputGradient::products(const Call& call) {
  const std::vector<Tensor>& in = call.inputs;
  return {call.outputs[0],
          in[kX],
          in[kRounded],
          in[kGated],
          in[kFilters],
          in[kScales].as<float>(),
          in[kConstant].as<float>(),
          in[kPiece].as<PieceInfo>()};
}

std::vector<TensorType> FoldCorrection::infer(Types inputs) const {
  return {{inputs[kCorrection].shape, inputs[kFilters].dtype}, inputs[kInputMean], inputs[kInputMean]};
}

}  // namespace snug
