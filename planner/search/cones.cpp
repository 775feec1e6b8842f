#include "snug/planner/search/cones.h"

#include <algorithm>
#include <utility>

namespace snug::search {
namespace {

constexpr size_t kConesKept = 4;
constexpr int64_t kSmallRatio = 8;

}  // namespace

ConeFinder::ConeFinder(Timeline& timeline, Random& random)
    : timeline_(timeline),
      random_(random),
      seen_in_(timeline.graph().bytes.size()),
      queued_in_(timeline.graph().nodes.size()),
      revived_bytes_(timeline.graph().nodes.size()) {}

const std::vector<Cone>& ConeFinder::find(int64_t budget, const ConeStyle& style, const std::vector<int>& barred) {
  const TaskGraph& graph = timeline_.graph();
  style_ = style;
  peak_ = timeline_.peak_run();
  excess_ = timeline_.peak() - budget;
  best_.clear();
  const std::vector<int>& in_use = timeline_.node(peak_).reads;
  const int64_t largest = graph.largest_first.empty() ? 0 : graph.bytes[graph.largest_first[0]];
  const int64_t small_bytes = std::min(excess_, largest) / kSmallRatio;
  for (int tensor : graph.largest_first) {
    const int writer = graph.writer[tensor];
    timeline_.add_work(1);
    // Luck and discounts are not worth a closer look at a small tensor that loses without them.
    const int64_t bytes = graph.bytes[tensor];
    if (bytes < small_bytes && bytes < score_to_beat() * graph.nodes[writer].cost) continue;
    timeline_.add_work(3);
    const Run reader = timeline_.next_reader(tensor, peak_);
    if (reader == Timeline::kEnd || writer == timeline_.task(peak_) || writer == style.spared_task) continue;
    if (std::find(barred.begin(), barred.end(), writer) != barred.end()) continue;
    if (graph.nodes[writer].repeatable && !std::binary_search(in_use.begin(), in_use.end(), tensor)) {
      grow(tensor, reader);
    }
  }
  return best_;
}

double ConeFinder::score_to_beat() const { return best_.size() < kConesKept ? 0 : best_.back().score; }

/// Starts from the tensor's writer, and pulls in the latest writer of a revived input for as long as that might pay.
void ConeFinder::grow(int tensor, Run reader) {
  const TaskGraph& graph = timeline_.graph();
  const int root = graph.writer[tensor];
  const int64_t freed = bytes_freed(root, reader);
  const double luck = style_.noise > 0 ? random_.factor(style_.noise) : 1;
  const auto score = [&](int64_t bytes, double cost) { return luck * std::min(bytes, excess_) / cost; };
  ++cone_number_;
  tasks_.clear();
  frontier_.assign(1, root);
  revived_bytes_[root] = 0;
  int64_t revived = 0;
  double cost = 0;
  double best_score = score_to_beat();
  size_t best_length = 0;
  while (!frontier_.empty() && std::ssize(tasks_) < style_.longest) {
    std::pop_heap(frontier_.begin(), frontier_.end());
    const int task = frontier_.back();
    frontier_.pop_back();
    cost += added_cost(task, reader);
    timeline_.add_work(8);
    if (score(freed, cost) <= best_score) break;
    tasks_.push_back(task);
    revived -= revived_bytes_[task];
    for (int input : graph.nodes[task].reads) {
      timeline_.add_work(4);
      if (std::exchange(seen_in_[input], cone_number_) == cone_number_ || !revives(input, reader)) continue;
      revived += graph.bytes[input];
      const int writer = graph.writer[input];
      if (!graph.nodes[writer].repeatable || graph.bytes[input] <= freed / style_.kept_ratio) continue;
      if (std::exchange(queued_in_[writer], cone_number_) != cone_number_) {
        revived_bytes_[writer] = 0;
        frontier_.push_back(writer);
        std::push_heap(frontier_.begin(), frontier_.end());
      }
      revived_bytes_[writer] += graph.bytes[input];
    }
    if (score(freed - revived, cost) <= best_score) continue;
    best_score = score(freed - revived, cost);
    best_length = tasks_.size();
  }
  if (best_length == 0) return;
  if (best_.size() == kConesKept) best_.pop_back();
  const auto place = std::find_if(best_.begin(), best_.end(), [&](const Cone& c) { return c.score < best_score; });
  best_.insert(place, {best_score, reader, {tasks_.begin(), tasks_.begin() + best_length}});
}

/// The task's outputs that cross the peak and are not read before `reader`.
int64_t ConeFinder::bytes_freed(int task, Run reader) const {
  const TaskGraph& graph = timeline_.graph();
  const std::vector<int>& outputs = graph.nodes[task].writes;
  if (outputs.size() == 1) return graph.bytes[outputs[0]];
  const std::vector<int>& in_use = timeline_.node(peak_).reads;
  int64_t freed = 0;
  for (int tensor : outputs) {
    const Run next = timeline_.next_reader(tensor, peak_);
    if (next == Timeline::kEnd || timeline_.slot(next) < timeline_.slot(reader)) continue;
    if (!std::binary_search(in_use.begin(), in_use.end(), tensor)) freed += graph.bytes[tensor];
  }
  return freed;
}

/// Whether a read just before `reader` would add the tensor to the peak.
bool ConeFinder::revives(int tensor, Run reader) const {
  const std::vector<Run>& touches = timeline_.touches(tensor);
  const int earlier = timeline_.touches_before(tensor, reader);
  if (earlier < std::ssize(touches) && !timeline_.writes(touches[earlier], tensor)) return false;
  const Run last = touches[earlier - 1];
  if (last != peak_) return timeline_.slot(last) < timeline_.slot(peak_);
  const std::vector<Overwrite>& pairs = timeline_.node(peak_).overwrites;
  return std::any_of(pairs.begin(), pairs.end(), [&](const Overwrite& pair) { return pair.read == tensor; });
}

double ConeFinder::added_cost(int task, Run reader) const {
  const Node& node = timeline_.graph().nodes[task];
  const auto unread_so_far = [&](int tensor) {
    return timeline_.writes(timeline_.touches(tensor)[timeline_.touches_before(tensor, reader) - 1], tensor);
  };
  const auto cost = static_cast<double>(node.cost);
  constexpr double kMoveDiscount = 0.01;  // the earlier run will go, so this one only moves
  if (tasks_.empty() && std::all_of(node.writes.begin(), node.writes.end(), unread_so_far)) return cost * kMoveDiscount;
  const bool runs_later = timeline_.slot(timeline_.runs_of(task).back()) > timeline_.slot(reader);
  return runs_later ? cost * style_.repeat_discount : cost;
}

void insert_cone(Timeline& timeline, const std::vector<int>& tasks, Run reader) {
  const size_t first_edit = timeline.edits().size();
  for (size_t i = tasks.size(); i-- > 0;) timeline.insert(tasks[i], reader);
  for (size_t i = tasks.size(); i-- > 0;) {
    const Run added = timeline.edits()[first_edit + i].run;
    if (!timeline.exists(added)) continue;
    const Run earlier = timeline.source(timeline.node(added).writes[0], added);
    if (earlier != Timeline::kEnd && timeline.is_idle(earlier)) timeline.erase_with_feeders(earlier);
  }
}

}  // namespace snug::search
