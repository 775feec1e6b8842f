#include "snug/ops/optimizer/state_writes.h"

#include "snug/ops/axis.h"
#include "snug/ops/checks.h"
#include "snug/runtime/ir/tile.h"

namespace snug {
namespace {

std::vector<TensorType> paired_states(Types inputs) {
  const size_t count = inputs.size() / 2;
  for (size_t i = 0; i < count; ++i) {
    if (inputs[i].elements() != inputs[count + i].elements()) {
      reject("{} and {} differ", to_string(inputs[i].shape), to_string(inputs[count + i].shape));
    }
  }
  return {inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(count)};
}

Tensor part_like(const Tensor& whole, int64_t first, const Shape& shape) {
  return {{shape, whole.dtype}, whole.data + first * size_of(whole.dtype)};
}

class CollectTiles final : public TileReader {
 public:
  CollectTiles(const Node& node, int axis) : node_(node), axis_(axis_of(type_of(node.inputs[1]), axis)) {}

  void take(Value tile, Stretch stretch) override {
    const Collect op({stretch.count * axis_.inner, axis_.extent * axis_.inner, stretch.first * axis_.inner});
    node_.inputs[0] = emit(op, {node_.inputs[0], tile, node_.inputs[2]}, node_.scope);
  }
  std::vector<Value> finish() override { return {node_.inputs[0]}; }

 private:
  Node node_;
  Axis axis_;
};

}  // namespace

std::vector<TensorType> Accumulate::infer(Types inputs) const {
  return {inputs.begin(), inputs.begin() + std::ssize(parts)};
}

Tensor Accumulate::part(const Call& call, size_t index) const {
  return part_like(call.inputs[call.outputs.size() + index], parts[index], call.outputs[index].shape);
}

Tensor AssignNarrowed::target(const Call& call, size_t value) const {
  return part_like(call.outputs[places_[value].state], places_[value].first,
                   call.inputs[call.outputs.size() + value].shape);
}

std::vector<TensorType> NarrowAll::infer(Types inputs) const {
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  for (TensorType& type : types) type.dtype = dtype_;
  return types;
}

std::vector<TensorType> Assign::infer(Types inputs) const { return paired_states(inputs); }

std::vector<TensorType> Collect::infer(Types inputs) const {
  expect_float(inputs[1]);
  return {inputs[0]};
}

std::shared_ptr<TileReader> Collect::tile_reader(const Node& node, int input, int axis) const {
  return input == 1 && place_.run == 0 ? std::make_shared<CollectTiles>(node, axis) : nullptr;
}

}  // namespace snug
