#include "snug/ops/norm/batch_norm.h"

#include <algorithm>

#include "snug/ops/conv/spatial.h"
#include "snug/ops/ops.h"
#include "snug/runtime/arithmetic.h"

namespace snug {
namespace {

TensorType per_channel(const TensorType& x) { return {{x.channels()}}; }

}  // namespace

Bytes partial_sums_bytes(const TensorType& x, const DeviceProfile& device) {
  return norm_slices(x, device.gpu) * x.channels() * 2 * (device.gpu ? sizeof(float) : sizeof(double));
}

TensorType mask_type(const TensorType& y) { return {{y.rows(), ceil_div(y.channels(), 8)}, DType::u8}; }

int64_t norm_slices(const TensorType& x, bool gpu) {
  const int64_t most = gpu ? ceil_div(1024, ceil_div(x.channels(), 256)) : 32;
  return std::min(most, ceil_div(x.rows(), 64));
}

std::vector<TensorType> NormStatistics::infer(Types inputs) const {
  return {per_channel(inputs[0]), per_channel(inputs[0])};
}

Bytes NormStatistics::workspace(Types inputs, const DeviceProfile& device) const {
  return partial_sums_bytes(inputs[0], device);
}

std::vector<NormTrack::Operands> NormTrack::operands(const Call& call) const {
  std::vector<Operands> all;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Tensor* states = &call.inputs[3 * i];
    const Tensor* moments = &call.inputs[3 * parts.size() + 2 * i];
    all.push_back({parts[i], states[0].as<float>(), states[1].as<float>(), states[2].as<int64_t>(),
                   moments[0].as<float>(), moments[1].as<float>(), states[0].elements()});
  }
  return all;
}

std::string_view NormApply::name() const {
  if (form.residual) return form.relu ? "batch_norm_add_relu" : "batch_norm_add";
  return form.relu ? "batch_norm_relu" : "batch_norm";
}

std::vector<TensorType> NormApply::infer(Types inputs) const {
  const TensorType& x = inputs[kNormX];
  if (!form.masked()) return {x};
  return {x, mask_type(x)};
}

Traits NormApply::traits() const {
  Traits traits{.overwrites = {{0, kNormX}}, .any_float = true, .own_kernel = true};
  if (form.residual) traits.overwrites.push_back({0, kNormInputs});
  return traits;
}

void NormApply::gradient(Backprop& step) const {
  std::vector<Value> inputs;
  inputs.reserve(NormInputGradient::kPiece + 1);
  for (int i = 0; i < kNormInputs; ++i) inputs.push_back(step.input(i));
  inputs.push_back(step.gradient());

  std::vector<Value> sum_inputs = inputs;
  if (form.masked()) sum_inputs.push_back(step.output(1));
  const std::vector<Value> sums = emit_all(NormGradientSums(form), sum_inputs, step.scope());
  step.set(kNormGamma, sums[0]);
  step.set(kNormBeta, sums[1]);
  if (form.masked()) inputs.back() = sums[2];
  if (form.residual) step.set(kNormInputs, inputs.back());

  if (form.batch_statistics) inputs.insert(inputs.end(), {sums[0], sums[1], step.piece_info()});
  const NormForm rest{form.epsilon, form.batch_statistics, false, form.residual ? Activation() : form.relu};
  step.set(kNormX, emit(NormInputGradient(rest), inputs, step.scope()));
}

// With batch statistics, the gradient of each element depends on all the others.
std::optional<TileRecipe> NormApply::tile(const Node& node, const AxisPart& part) const {
  if (form.batch_statistics || part.axis < 2) return std::nullopt;
  TileRecipe tile{.inputs = first_part(node, part)};
  if (form.residual) tile.inputs.back() = part;
  return tile;
}

std::vector<TensorType> NormGradientSums::infer(Types inputs) const {
  std::vector<TensorType> outputs(2, per_channel(inputs[kNormX]));
  if (form.masked()) outputs.push_back(inputs[kDy]);
  return outputs;
}

Traits NormGradientSums::traits() const {
  Traits traits{.own_kernel = true};
  if (form.masked()) traits.overwrites.push_back({2, kDy});
  if (adds) traits.overwrites.push_back({2, kMoreDy});
  return traits;
}

Bytes NormGradientSums::workspace(Types inputs, const DeviceProfile& device) const {
  return partial_sums_bytes(inputs[kNormX], device);
}

Value batch_norm(const Scope& scope, Value x, const BatchNormOptions& options) {
  const Shape shape = x.shape();
  Graph& graph = Graph::of(x);
  const bool batch_statistics = scope.training() && !graph.settings.freeze_norm;
  checked(scope.path(), "batch_norm", {x}, [&] {
    expect_channels(type_of(x));
    if (samples_of(x) != Samples::leading_axis) reject("{} does not hold the batch's samples", to_string(shape));
    expect_epsilon(options.epsilon);
    expect_share("momentum", options.momentum);
  });

  x = as_image(x);
  const TensorType type{x.shape(), x.dtype()};
  const Value gamma = scope.parameter("weight", {type.channels()}, Init::constant(1));
  const Value beta = scope.parameter("bias", {type.channels()}, Init::constant(0));
  const auto statistics = [&](Role role) {
    return std::vector<Value>{
        graph.state({role, (scope / "running_mean").path(), per_channel(type), Init::constant(0)}),
        graph.state({role, (scope / "running_var").path(), per_channel(type), Init::constant(1)}),
        graph.state({role, (scope / "num_batches_tracked").path(), {{}, DType::i64}})};
  };
  std::vector<Value> used = statistics(Role::statistic);
  if (batch_statistics) {
    used = emit_all(NormStatistics(), {x, graph.piece_info()}, scope.path());
    std::vector<Value> tracked = statistics(Role::pending_statistic);
    tracked.insert(tracked.end(), {used[0], used[1], graph.piece_info()});
    emit(NormTrack({NormTrack::Rule{options.momentum, type.rows() / type.shape[0]}}), tracked, scope.path());
  }
  const NormApply apply({options.epsilon, batch_statistics});
  return reshape(emit(apply, {x, used[0], used[1], gamma, beta}, scope.path()), shape);
}

}  // namespace snug
