#include "snug/planner/search/reorder.h"

#include <algorithm>
#include <array>

namespace snug::search {
namespace {

constexpr int kLargestGroup = 32;

/// Runs that move together. It lives on the stack, as the annealer builds millions.
class Group {
 public:
  explicit Group(int limit) : limit_(std::min(limit, kLargestGroup)) {}

  bool add(Run run) {
    if (std::find(begin(), end(), run) != end()) return true;
    if (size_ == limit_) return false;
    runs_[size_++] = run;
    return true;
  }
  int size() const { return size_; }
  Run operator[](int index) const { return runs_[index]; }
  Run* begin() { return runs_.data(); }
  Run* end() { return runs_.data() + size_; }

 private:
  std::array<Run, kLargestGroup> runs_{};
  int size_ = 0;
  int limit_;
};

bool add_readers(const Timeline& timeline, Run run, Run before, Group& group) {
  for (int tensor : timeline.node(run).writes) {
    for (Run reader = timeline.next_reader(tensor, run); timeline.slot(reader) < timeline.slot(before);
         reader = timeline.next_reader(tensor, reader)) {
      if (!group.add(reader)) return false;
    }
  }
  return true;
}

bool add_sources(const Timeline& timeline, Run run, Run before, Group& group) {
  for (int tensor : timeline.node(run).reads) {
    const Run source = timeline.source(tensor, run);
    if (timeline.slot(source) >= timeline.slot(before) && !group.add(source)) return false;
  }
  return true;
}

bool would_fetch_first(const Timeline& timeline, Run run, Run before) {
  const RunList& siblings = timeline.runs_of(timeline.task(run));
  if (timeline.is_fetch(run)) return timeline.slot(before) <= timeline.slot(siblings[0]);
  const auto fetch = std::ranges::find_if(siblings, [&](Run other) { return timeline.is_fetch(other); });
  return run == siblings[0] && fetch != siblings.end() && timeline.slot(before) > timeline.slot(*fetch);
}

/// What stays live for longer if the run moves down to `before`, or for less if it moves up there.
int64_t bytes_held_for(const Timeline& timeline, Run run, Run before) {
  int64_t held = 0;
  for (int tensor : timeline.node(run).reads) {
    const Run last = timeline.last_touch(tensor, run);
    if (last == run || timeline.slot(last) < timeline.slot(before)) held += timeline.graph().bytes[tensor];
  }
  return held;
}

/// The run after which `run` frees all that it frees now.
Run earliest_useful_place(const Timeline& timeline, Run run) {
  Run place = last_source(timeline, run);
  for (int tensor : timeline.node(run).reads) {
    if (timeline.next_reader(tensor, run) != Timeline::kEnd) continue;
    const Run other = timeline.touches(tensor)[timeline.touches_before(tensor, run) - 1];
    if (timeline.slot(other) > timeline.slot(place)) place = other;
  }
  return place;
}

void move_unless_peak_rises(Timeline& timeline, Run run, Run before) {
  const int64_t peak = timeline.peak();
  if (move_run(timeline, run, before) && timeline.peak() > peak) timeline.undo();
  timeline.commit();
}

}  // namespace

Run first_reader(const Timeline& timeline, Run run) {
  Run first = Timeline::kEnd;
  for (int tensor : timeline.node(run).writes) {
    const Run reader = timeline.next_reader(tensor, run);
    if (timeline.slot(reader) < timeline.slot(first)) first = reader;
  }
  return first;
}

Run last_source(const Timeline& timeline, Run run) {
  Run last = Timeline::kEnd;
  for (int tensor : timeline.node(run).reads) {
    const Run source = timeline.source(tensor, run);
    if (last == Timeline::kEnd || timeline.slot(source) > timeline.slot(last)) last = source;
  }
  return last;
}

bool move_run(Timeline& timeline, Run run, Run before, int most_dragged) {
  if (before == run || before == timeline.next(run)) return false;
  const auto add_tied = timeline.slot(before) > timeline.slot(run) ? add_readers : add_sources;
  Group group(1 + most_dragged);
  group.add(run);
  for (int i = 0; i < group.size(); ++i) {
    timeline.add_work(8);
    if (group[i] == before || would_fetch_first(timeline, group[i], before) ||
        !add_tied(timeline, group[i], before, group))
      return false;
  }
  std::sort(group.begin(), group.end(), [&](Run a, Run b) { return timeline.slot(a) < timeline.slot(b); });
  // New runs first and old ones from the back, so that every read has a copy throughout.
  for (Run member : group) timeline.insert(timeline.node_number(member), before);
  for (int i = group.size(); i-- > 0;) timeline.erase(group[i]);
  return true;
}

Order random_order(const TaskGraph& graph, Random& random) {
  std::vector<std::vector<int>> readers(graph.size());
  std::vector<size_t> missing(graph.size());
  std::vector<int> ready;
  for (int task = 0; task < graph.size(); ++task) {
    for (int tensor : graph.nodes[task].reads) readers[graph.writer[tensor]].push_back(task);
    missing[task] = graph.nodes[task].reads.size();
    if (missing[task] == 0) ready.push_back(task);
  }
  Order order;
  while (!ready.empty()) {
    if (random.one_in(2)) std::swap(ready.back(), ready[random.below(std::ssize(ready))]);
    order.push_back(ready.back());
    ready.pop_back();
    for (int reader : readers[order.back()]) {
      if (--missing[reader] == 0) ready.push_back(reader);
    }
  }
  return order;
}

void tidy(Timeline& timeline) {
  timeline.commit();
  for (Run run = timeline.previous(Timeline::kEnd), following = run; run != Timeline::kEnd; run = following) {
    following = timeline.previous(run);
    const Run reader = first_reader(timeline, run);
    if (reader != Timeline::kEnd && bytes_held_for(timeline, run, reader) < timeline.node(run).written_bytes) {
      move_unless_peak_rises(timeline, run, reader);
    }
  }
  for (Run run = timeline.next(Timeline::kEnd), following = run; run != Timeline::kEnd; run = following) {
    following = timeline.next(run);
    const int64_t kept = first_reader(timeline, run) == Timeline::kEnd ? 0 : timeline.node(run).written_bytes;
    if (bytes_held_for(timeline, run, run) > kept) {
      move_unless_peak_rises(timeline, run, timeline.next(earliest_useful_place(timeline, run)));
    }
  }
}

}  // namespace snug::search
