#include "snug/ops/elementwise/binary.h"

#include "snug/ops/checks.h"
#include "snug/ops/elementwise/pointwise.h"

namespace snug {

std::vector<TensorType> Binary::infer(Types inputs) const {
  if (inputs[0].dtype != inputs[1].dtype || inputs[0].elements() % inputs[1].elements() != 0) {
    reject("{} and {} differ", to_string(inputs[0].shape), to_string(inputs[1].shape));
  }
  return {inputs[0]};
}

Traits Binary::traits() const {
  return {.overwrites = {{0, 0}, {0, 1}},
          .linearity = kind == Kind::add ? Linearity::all_inputs : Linearity::one_input};
}

void Binary::gradient(Backprop& step) const {
  carry_back(kind == Kind::add ? Function::add : Function::multiply, {{{.input = 0}, {.input = 1}}}, step);
}

bool adds_equal_shapes(const Node& node) {
  const auto* binary = dynamic_cast<const Binary*>(node.op.get());
  return binary && binary->kind == Binary::Kind::add && node.inputs[0].shape() == node.inputs[1].shape();
}

}  // namespace snug
