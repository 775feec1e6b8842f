#include "snug/ops/norm/gate.h"

#include <algorithm>

#include "snug/ops/linear/matrix_product.h"
#include "snug/ops/norm/batch_norm.h"

namespace snug {

std::string_view Gate::name() const {
  return form.depthwise ? "gated_depthwise_gradient" : form.product ? "gated_input_gradient" : "gate";
}

TensorType Gate::gated_type(Types inputs) const {
  TensorType type = inputs[0];
  if (form.product) type.shape[1] = inputs[1].channels();
  if (form.depthwise) type.shape = form.depthwise->input_shape();
  return type;
}

std::vector<TensorType> Gate::infer(Types inputs) const {
  const TensorType gated = gated_type(inputs);
  if (!form.masked) return {{{gated.channels()}}};
  return {{{gated.channels()}}, gated};
}

std::optional<mma::slim::Spec> Gate::slim_spec(const Call& call, int architecture) const {
  using mma::slim::axis_of;
  if (!form.product) return {};
  return mma::slim::spec_for_product(call.inputs[0], call.outputs[kGated], true, architecture,
                                     {.adds = form.adds,
                                      .gated = true,
                                      .addend_y = axis_of(form.addend_pixels.y),
                                      .addend_x = axis_of(form.addend_pixels.x)});
}

mma::slim::EndingData Gate::ending_data(const Call& call) const {
  return {.addend = call.inputs[form.addend_input()].as<uint16_t>(), .mask = call.inputs.back().as<uint8_t>()};
}

Traits Gate::traits() const {
  Traits traits;
  if (form.adds) traits.overwrites.push_back({kGated, form.addend_input()});
  if (form.masked && !form.product && !form.depthwise) traits.overwrites.push_back({kGated, 0});
  return traits;
}

double Gate::flops() const { return form.depthwise ? ungated().flops() : flops_; }

Efficiency Gate::efficiency(Types inputs, const DeviceProfile& device) const {
  return form.depthwise ? ungated().efficiency(inputs, device) : Efficiency{};
}

Bytes Gate::workspace(Types inputs, const DeviceProfile& device) const {
  const Bytes sums = partial_sums_bytes(gated_type(inputs), device);
  if (!device.gpu) return sums;
  // Each phase of a stride may have partial sums of its own.
  if (const auto& s = form.depthwise)
    return std::max(sums, s->input_channels * s->y.stride * s->x.stride * size_of(DType::f32));
  return std::max(sums, form.product ? kLeastProductWorkspace : 0);
}

}  // namespace snug
