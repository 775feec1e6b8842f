#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/packing.h"
#include "snug/planner/slots.h"

namespace snug {

/// An order with every buffer placed.
struct Layout {
  search::Order order;
  std::vector<search::Offload> offloads;
  search::Lifetimes lifetimes;
  search::Packing packing;
};

/// Translates between a graph and the search's plain structs. A value's id is its tensor's number.
class Lowering {
 public:
  Lowering(std::shared_ptr<const Graph> graph, const Request& request);

  const search::Problem& problem() const { return problem_; }
  /// Each task once, as the graph lists them.
  search::Order graph_order() const;
  double seconds(const search::Order& order) const;
  /// No order can need less than this.
  Bytes largest_task_bytes() const;

  Layout lay_out(search::Order order, std::vector<search::Offload> offloads = {}) const;
  Bytes host_bytes(const std::vector<search::Offload>& offloads) const;
  Program make_program(const Layout& layout, const Slots& slots) const;

  int64_t count_in_place(const Layout& layout) const;
  /// The tensors that are live at the peak, the largest first, and the workspace there.
  std::vector<LiveTensor> peak_tensors(const Layout& layout) const;
  Bytes peak_workspace(const Layout& layout) const;

 private:
  search::Task make_task(const Node& node, const Request& request) const;
  std::vector<Transfer> make_transfers(const Layout& layout, const Slots& slots) const;
  const Node& node_at(const Layout& layout, int step) const {
    return graph_->nodes()[node_of_task_[layout.order[step]]];
  }
  bool is_transient(Value value) const { return graph_->info(graph_->storage(value)).state < 0; }
  /// Whether some task makes it. A written state is a tensor of no size, which orders its readers.
  bool is_made(Value value) const { return graph_->info(graph_->storage(value)).producer >= 0; }

  std::shared_ptr<const Graph> graph_;
  search::Problem problem_;
  std::vector<int> node_of_task_;
  std::vector<Bytes> workspace_of_task_;
};

}  // namespace snug
