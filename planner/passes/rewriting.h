#pragma once

#include <functional>
#include <span>

#include "snug/runtime/ir/graph.h"

namespace snug {

/// Drops the nodes that no state write depends on.
void prune(Graph& graph);
/// The same, but these values stay too.
void prune(Graph& graph, std::span<const Value> wanted);

/// How many operands read each value, by id.
std::vector<int> count_readers(const Graph& graph);

/// What a rewrite rule may ask about the graph as it was.
class Readers {
 public:
  explicit Readers(const Graph& graph) : counts_(count_readers(graph)) {}

  bool only_one(Value value) const { return Graph::id(value) < std::ssize(counts_) && counts_[Graph::id(value)] == 1; }
  void hand_over(Value from, Value to);

 private:
  std::vector<int> counts_;
};

/// Either adds nodes and returns the values that replace the node's first outputs, or returns nothing to keep it.
using RewriteRule = std::function<std::vector<Value>(const Node&, const Readers&)>;

/// Offers each node in order to the rule, with its inputs already replaced, and prunes if that changes anything.
void rewrite(Graph& graph, const RewriteRule& rule);

}  // namespace snug
