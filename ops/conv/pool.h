#pragma once

#include "snug/ops/conv/window.h"
#include "snug/runtime/ir/op.h"

namespace snug {

/// Whether `candidate` replaces `best` as a window's maximum. The first of equals stays, and NaN wins.
constexpr bool beats(float candidate, float best) { return candidate > best || candidate != candidate; }

/// x -> y, and for a maximum also each window's winning tap as a byte, so that the gradient needs neither x nor y.
class Pool final : public Op {
 public:
  enum class Kind : uint8_t { max, average };

  Pool(Kind kind, const Window& window) : kind(kind), window(window) {}

  std::string_view name() const override { return kind == Kind::max ? "max_pool2d" : "avg_pool2d"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.any_float = true, .spatial = true}; }
  void gradient(Backprop& step) const override;
  std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const override;
  SNUG_KERNELS;

  const Kind kind;
  const Window window;
};

/// (dy, [addend], [winners]) -> dx plus the addend. A maximum has the winners.
class PoolGradient final : public Op {
 public:
  PoolGradient(Pool::Kind kind, const Window& window, bool adds = false) : kind(kind), window(window), adds(adds) {}

  std::string_view name() const override { return "pool_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return adds ? Traits{.overwrites = {{0, 1}}} : Traits{}; }
  SNUG_KERNELS;

  const Pool::Kind kind;
  const Window window;
  const bool adds;
};

}  // namespace snug
