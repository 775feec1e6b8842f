// Batch norm as formulas, with which it fuses with whatever follows it and whatever makes its gradient.
#include <memory>
#include <vector>

#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/norm/batch_norm.h"

namespace snug {
namespace {

struct Normalised {
  Scalar centred = operand_at(kNormX) - operand_at(kNormMean);
  Scalar inverse_deviation;
  Scalar scale = operand_at(kNormGamma) * inverse_deviation;
  Scalar y = fma(centred, scale, operand_at(kNormBeta));
  Scalar gradient;  // behind the ReLU

  explicit Normalised(const NormForm& form)
      : inverse_deviation(1 / sqrt(operand_at(kNormVariance) + form.epsilon)),
        gradient(where_it_passes(form.relu, y, operand_at(NormGradientSums::kDy))) {}
};

// Gives the tensors that have a number for each channel a shape that broadcasts along x's channels.
std::vector<TensorType> by_channel(Types types, const TensorType& x) {
  std::vector<TensorType> result(types.begin(), types.end());
  for (TensorType& type : result) {
    if (type.rank() == 1) type.shape.resize(x.rank() - 1, 1);
  }
  return result;
}

std::shared_ptr<const Loop> norm_loop(Types inputs, const std::vector<Scalar>& formulas, Types outputs) {
  const TensorType& x = inputs[kNormX];
  std::shared_ptr<Loop> loop = broadcast_loop(x, by_channel(inputs, x), formulas, by_channel(outputs, x));
  for (size_t i = 0; i < outputs.size(); ++i) loop->writes[i].type = outputs[i];
  return loop;
}

}  // namespace

std::shared_ptr<const Loop> NormApply::loop(Types inputs) const {
  if (form.masked()) return nullptr;
  const Scalar y = Normalised(form).y;
  return norm_loop(inputs, {form.residual ? y + operand_at(kNormInputs) : activate(form.relu, y)}, infer(inputs));
}

std::shared_ptr<const Loop> NormGradientSums::loop(Types inputs) const {
  if (form.masked()) return nullptr;
  const Normalised norm(form);
  return norm_loop(inputs, {norm.gradient * norm.centred * norm.inverse_deviation, norm.gradient}, infer(inputs));
}

std::shared_ptr<const Loop> NormInputGradient::loop(Types inputs) const {
  const Normalised norm(form_);
  if (!form_.batch_statistics) return norm_loop(inputs, {norm.gradient * norm.scale}, infer(inputs));
  const int64_t pixels = inputs[kNormX].rows() / inputs[kNormX].shape[0];
  const Scalar share = -norm.scale / (leaf({.kind = Primitive::samples}) * pixels);
  const Scalar correction =
      fma(norm.centred, share * operand_at(kDgamma) * norm.inverse_deviation, share * operand_at(kDbeta));
  const Scalar dx = fma(norm.gradient, norm.scale, correction);
  return norm_loop(inputs, {where(leaf({.kind = Primitive::real}), dx, 0)}, infer(inputs));
}

}  // namespace snug
