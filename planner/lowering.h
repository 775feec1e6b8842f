#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/planner/search/lifetimes.h"
#include "snug/planner/search/packing.h"
#include "snug/planner/slots.h"

namespace snug {

/// An order with every buffer placed.
struct Layout {
  search::Order order;
  search::Streamed streamed;
  std::vector<search::Absence> absences;
  search::Lifetimes lifetimes;
  search::Packing packing;
};

/// Translates between a graph and the search's plain structs. A value's id is its tensor's number, and the states are
/// numbered as the graph lists them.
class Lowering {
 public:
  Lowering(std::shared_ptr<const Graph> graph, const Request& request);

  const Graph& graph() const { return *graph_; }
  const search::Problem& problem() const { return problem_; }
  /// Each task once, as the graph lists them.
  search::Order graph_order() const;
  double seconds(const search::Order& order) const;
  /// No order can need less than this.
  Bytes largest_task_bytes(const search::Streamed& streamed) const;

  /// The states on the host that its ops need on the device, if it is one of the programs that fetch them.
  search::Streamed streamed(const Slots& slots) const;
  /// What its kernels move over the link themselves, as they use the other states on the host where they lie.
  Bytes bytes_reached_on_host(const Slots& slots, bool fetches) const;

  /// It packs the buffers, unless an earlier call with the same arguments has given their `packing`.
  Layout lay_out(search::Order order, search::Streamed streamed = {}, std::vector<search::Absence> absences = {},
                 const search::Packing* packing = nullptr) const;
  Program make_program(const Layout& layout, const Slots& slots) const;

  int64_t count_in_place(const Layout& layout) const;
  /// The tensors that are live at the peak, the largest first, and the workspace there.
  std::vector<LiveTensor> peak_tensors(const Layout& layout) const;
  Bytes peak_workspace(const Layout& layout) const;

 private:
  search::Task make_task(const Node& node, const Request& request) const;
  /// Whether the op reads so little of this state that fetching all of it would be a waste.
  bool only_picks(const Node& node, size_t input) const;
  /// Calls `visit(value, buffer)` for the step's inputs, and then its outputs. A state that stays in its slot has -1.
  void for_each_operand(const Layout& layout, int step, const std::function<void(Value, int)>& visit) const;
  std::vector<Transfer> make_transfers(const Layout& layout, const Slots& slots) const;
  const Node& node_at(const Layout& layout, int step) const {
    return graph_->nodes()[node_of_task_[layout.order[step]]];
  }
  int state_of(Value value) const { return graph_->info(graph_->storage(value)).state; }
  bool is_transient(Value value) const { return state_of(value) < 0; }
  /// Whether some task makes it. A written state is a tensor of no size, which orders its readers.
  bool is_made(Value value) const { return graph_->info(graph_->storage(value)).producer >= 0; }

  std::shared_ptr<const Graph> graph_;
  bool guarded_;
  std::vector<bool> is_written_;  // by state
  search::Problem problem_;
  std::vector<int> node_of_task_;
  std::vector<Bytes> workspace_of_task_;
};

}  // namespace snug
