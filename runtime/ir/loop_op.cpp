#include "snug/runtime/ir/loop_op.h"

#include <algorithm>

#include "snug/runtime/cpu/interpreter.h"
#include "snug/runtime/exec/loop_schedule.h"
#include "snug/runtime/ir/backprop.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

class Reorder final : public LoopOp {
 public:
  explicit Reorder(AxisOrder order) : order_(std::move(order)) {}

  std::string_view name() const override { return "reorder"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {TensorType::ordered(inputs[0].shape, inputs[0].dtype, order_)};
  }
  Traits traits() const override {
    return {.linearity = Linearity::all_inputs, .any_order = true, .wide_gradient = true, .samples_apart = true};
  }
  void gradient(Backprop& step) const override { step.set(0, step.gradient()); }
  std::optional<TileRecipe> tile(const Node& /*node*/, const AxisPart& part) const override {
    return TileRecipe{.inputs = {part}};
  }
  std::shared_ptr<const Loop> loop(Types inputs) const override {
    return broadcast_loop(inputs[0], inputs, {operand_at(0)}, infer(inputs));
  }

 private:
  AxisOrder order_;
};

}  // namespace

Bytes LoopOp::workspace(Types inputs, const DeviceProfile& device) const {
  const std::shared_ptr<const Loop> own = loop(inputs);
  return !own->sum() ? 0 : device.gpu ? schedule_of(*own).workspace : cpu::loop_workspace(*own);
}

void LoopOp::run_cpu(const Call& call) const {
  cpu::run_loop(*loop(std::vector<TensorType>(call.inputs.begin(), call.inputs.end())), call);
}

std::vector<TensorType> Fused::infer(Types /*inputs*/) const {
  std::vector<TensorType> types(loop_->writes.size());
  std::ranges::transform(loop_->writes, types.begin(), &Write::type);
  return types;
}

Traits Fused::traits() const {
  std::call_once(checked_, [&] {
    const std::map<int, Bytes> inputs = loop_->bytes_by_input();
    for (int output = 0; output < std::ssize(loop_->writes); ++output) {
      for (const auto& [input, bytes] : inputs) {
        if (loop_->may_overwrite(output, input)) overwrites_.push_back({output, input});
      }
    }
  });
  return {.overwrites = overwrites_, .any_order = true};
}

Efficiency Fused::efficiency(Types /*inputs*/, const DeviceProfile& device) const {
  return device.gpu ? loop_efficiency(*loop_, device) : Efficiency();
}

Value in_order(Value x, const AxisOrder& order, const std::string& scope) {
  const TensorType type = type_of(x);
  return type == TensorType::ordered(type.shape, type.dtype, order) ? x : emit(Reorder(order), {x}, scope);
}

std::shared_ptr<Loop> broadcast_loop(const TensorType& domain, Types inputs, const std::vector<Scalar>& formulas,
                                     Types outputs, float scale) {
  LoopBuilder builder(domain.shape);
  const int piece = static_cast<int>(inputs.size()) - 1;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int value = builder.add(formulas[i], [&](const Scalar::Term& term) {
      switch (term.kind) {
        case Primitive::operand: {
          const TensorType& input = inputs[term.operand];
          const int loaded = builder.load(input.dtype, {builder.broadcast(term.operand, input)});
          const bool converts = input.dtype == DType::i32 && outputs[i].dtype != DType::i32;
          return converts ? builder.add({Primitive::from_integer, {loaded, -1, -1}}) : loaded;
        }
        case Primitive::draw:  // by the place in the standard order, so that no choice of order changes a mask
          return builder.read(
              {term.kind,
               DType::f32,
               {term.whole_strides.empty() ? builder.broadcast(piece, {domain.shape})
                                           : builder.access(piece, term.whole_strides, term.first_place)},
               term.key,
               term.sample_elements});
        case Primitive::real:
          return builder.read(
              {term.kind, DType::f32, {builder.broadcast(piece, domain)}, 0, domain.elements() / domain.shape[0]});
        default: return builder.read({term.kind, DType::f32, {builder.broadcast(piece, {})}});
      }
    });
    builder.write({outputs[i], value, builder.broadcast(-1, outputs[i]).strides, scale});
  }
  return std::make_shared<Loop>(builder.finish());
}

}  // namespace snug
