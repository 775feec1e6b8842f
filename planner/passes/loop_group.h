#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "snug/runtime/ir/graph.h"
#include "snug/runtime/ir/loop.h"

namespace snug {

/// Ops that run as one generated kernel. Its loop numbers each input by the id of the value that holds its bytes.
struct LoopGroup {
  Loop loop;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<std::string> names;
  std::string scope;
  bool own_kernel = false;  // it is still one op, which has a kernel of its own

  /// Empty for an op that has no loop.
  static std::optional<LoopGroup> of(const Node& node);

  /// Whether it is worth working out more than once to spare a tensor.
  bool is_cheap() const;

  /// These two give nothing where the loops do not fit, or the kernel would be too large.
  std::optional<LoopGroup> with_inlined(const LoopGroup& maker) const;
  std::optional<LoopGroup> beside(const LoopGroup& later, Value shared) const;

  void drop_outputs(const std::function<bool(Value)>& unread);
  Node node() const;
};

}  // namespace snug
