#pragma once

#include <memory_resource>

#include "snug/planner/search/memory_profile.h"
#include "snug/planner/search/task_graph.h"

namespace snug::search {

/// One run of a task. The number stays the same while other runs come and go.
using Run = int;
using RunList = std::pmr::vector<Run>;

/// An order that can be edited, and that knows its peak after each edit in logarithmic time.
///
/// Runs sit in a sparse row of slots. Each tensor lists the runs that touch it, and a copy dies at a run unless the
/// next in that list is a read, so an edit changes only its neighbours in those lists.
class Timeline {
 public:
  /// Stands after the last run and before the first. As an answer it means "none".
  static constexpr Run kEnd = 0;

  Timeline(const TaskGraph& graph, const Order& order);

  void assign(const Order& order);
  Order order() const;

  const TaskGraph& graph() const { return *graph_; }
  int size() const { return size_; }
  int64_t cost() const { return cost_; }
  int64_t peak() { return profile_.peak(); }
  Run peak_run() { return run_at_[profile_.peak_slot()]; }
  int64_t excess(int64_t budget, int64_t enough = INT64_MAX) { return profile_.excess(budget, enough); }

  int task(Run run) const { return runs_[run].task; }
  /// As orders and `insert` name it: its task, or that task's fetch.
  int node_number(Run run) const { return runs_[run].node; }
  const Node& node(Run run) const { return graph_->nodes[node_number(run)]; }
  bool is_fetch(Run run) const { return node_number(run) != task(run); }
  Run next(Run run) const { return runs_[run].next; }
  Run previous(Run run) const { return runs_[run].previous; }
  /// Rises along the order, with gaps. Any insertion may change it.
  int slot(Run run) const { return runs_[run].slot; }
  /// The first run in this slot or a later one.
  Run run_from(int slot) const;
  bool exists(Run run) const { return task(run) >= 0; }
  bool writes(Run run, int tensor) const { return task(run) == graph_->writer[tensor]; }

  /// Both lists are in order.
  const RunList& runs_of(int task) const { return runs_of_[task]; }
  const RunList& touches(int tensor) const { return touches_[tensor]; }
  /// How many of `touches(tensor)` come before `run`.
  int touches_before(int tensor, Run run) const { return count_below(touches_[tensor], slot(run)); }
  /// The next run to read the copy that exists once `run` is done.
  Run next_reader(int tensor, Run run) const;
  /// The last run to touch the copy that `run` touches.
  Run last_touch(int tensor, Run run) const;
  /// The run that made the copy that exists when `run` starts.
  Run source(int tensor, Run run) const;

  /// Whether the task has another run, and every read would still find a copy.
  bool can_erase(Run run) const;
  /// Whether it is a repeat whose outputs nothing reads or fetches.
  bool is_idle(Run run) const;

  Run insert(int number, Run before);
  void erase(Run run);
  /// Also erases the repeats that only fed it.
  void erase_with_feeders(Run run);

  struct Edit {
    Run run;
    int node;
    Run was_before;
    bool inserted;
  };
  /// Since the last `commit` or `assign`.
  const std::vector<Edit>& edits() const { return edits_; }
  /// Takes back all but the first `kept` edits. Runs that return have their old numbers.
  void undo(size_t kept = 0);
  void commit() { edits_.clear(); }

  /// A measure of effort that is the same on every machine. One unit takes a few nanoseconds.
  int64_t work() const { return work_ + profile_.work(); }
  void add_work(int64_t units) { work_ += units; }

 private:
  struct Entry {
    int task = -1;
    int node = -1;
    int slot = 0;
    Run previous = kEnd;
    Run next = kEnd;
    int64_t freed_bytes = 0;
  };

  /// Most lists are short, but a weight that every step of a recurrent network reads has a long one.
  int count_below(const RunList& list, int limit) const {
    constexpr int kShort = 8;
    int low = 0;
    int high = static_cast<int>(list.size());
    while (high - low > kShort) {
      const int middle = (low + high) / 2;
      (slot(list[middle]) < limit ? low : high) = middle;
    }
    while (low < high && slot(list[low]) < limit) ++low;
    return low;
  }

  Run link(int number, Run before);
  void unlink(Run run);
  void add_touch(int tensor, Run run);
  void remove_touch(int tensor, Run run);
  void update_step(Run run);
  void find_slot(Run run);
  void spread(Run first, int count, int begin, int width);
  void resize_row(int width);

  const TaskGraph* graph_;
  std::vector<Entry> runs_;
  std::vector<Run> spare_;  // a stack, which is what gives undone runs their numbers back
  std::vector<Run> run_at_;
  std::pmr::monotonic_buffer_resource lists_;  // side by side, as scans of a large graph wait for memory most
  std::pmr::vector<RunList> runs_of_;
  std::pmr::vector<RunList> touches_;
  std::vector<Edit> edits_;
  std::vector<MemoryProfile::Step> moving_;
  MemoryProfile profile_;
  int size_ = 0;
  int64_t cost_ = 0;
  int64_t work_ = 0;
};

}  // namespace snug::search
