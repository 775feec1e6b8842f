#pragma once

#include "snug/runtime/ir/graph.h"

namespace snug {

/// (a, b) -> a + b or a * b. A smaller `b` repeats through `a` in storage order, as a bias does.
/// Networks are made of these two, so unlike the rest of Pointwise's functions they have lean kernels of their own.
class Binary final : public Op {
 public:
  enum class Kind : uint8_t { add, multiply };

  explicit Binary(Kind kind) : kind(kind) {}

  std::string_view name() const override { return kind == Kind::add ? "add" : "multiply"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override;
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

  const Kind kind;
};

bool adds_equal_shapes(const Node& node);

}  // namespace snug
