#include "snug/planner/search/cones.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace snug::search {
namespace {

constexpr size_t kConesKept = 4;
constexpr int64_t kSmallRatio = 8;
constexpr size_t kLargeGraph = 2500;  // tensors
constexpr size_t kTensorsPerLead = 32;
constexpr int64_t kShortlistLife = 2;  // in the work of its scan

}  // namespace

ConeFinder::ConeFinder(Timeline& timeline, Random& random)
    : timeline_(timeline),
      random_(random),
      seen_in_(timeline.graph().bytes.size()),
      queued_in_(timeline.graph().nodes.size()),
      revived_bytes_(timeline.graph().nodes.size()) {}

const std::vector<Cone>& ConeFinder::find(int64_t budget, const ConeStyle& style, const std::vector<int>& barred) {
  style_ = style;
  peak_ = timeline_.peak_run();
  excess_ = timeline_.peak() - budget;
  best_.clear();
  crossing_task_ = -1;
  if (timeline_.work() < shortlist_deadline_) follow_leads(barred);
  if (best_.empty()) scan(barred);
  return best_;
}

void ConeFinder::scan(const std::vector<int>& barred) {
  const TaskGraph& graph = timeline_.graph();
  const int64_t start = timeline_.work();
  const size_t leads = graph.largest_first.size() < kLargeGraph ? 0 : graph.largest_first.size() / kTensorsPerLead;
  const int64_t largest = graph.largest_first.empty() ? 0 : graph.bytes[graph.largest_first[0]];
  const int64_t small_bytes = std::min(excess_, largest) / kSmallRatio;
  shortlist_.clear();
  least_lead_ = 0;
  for (int tensor : graph.largest_first) {
    const double least = leads == 0 ? score_to_beat() : least_lead_;
    timeline_.add_work(1);
    // Luck and discounts are not worth a closer look at a small tensor that loses without them.
    const int64_t bytes = graph.bytes[tensor];
    if (bytes < small_bytes && bytes < least * graph.nodes[graph.writer[tensor]].cost) continue;
    const double score = consider(tensor, least, barred);
    if (score == 0 || leads == 0) continue;
    shortlist_.emplace_back(score, tensor);
    if (shortlist_.size() < 2 * leads) continue;
    std::nth_element(shortlist_.begin(), shortlist_.begin() + leads, shortlist_.end(), std::greater());
    least_lead_ = shortlist_[leads].first;
    shortlist_.resize(leads);
  }
  std::make_heap(shortlist_.begin(), shortlist_.end());
  shortlist_deadline_ = timeline_.work() + kShortlistLife * (timeline_.work() - start);
}

/// Scores mostly fall as cones are inserted, so the first that still beats the next lead's old one is the best.
void ConeFinder::follow_leads(const std::vector<int>& barred) {
  std::vector<Lead> renewed;
  while (!shortlist_.empty() && (best_.empty() || best_[0].score < shortlist_[0].first)) {
    std::pop_heap(shortlist_.begin(), shortlist_.end());
    const int tensor = shortlist_.back().second;
    shortlist_.pop_back();
    if (const double score = consider(tensor, least_lead_ / 2, barred); score > 0) renewed.emplace_back(score, tensor);
  }
  for (const Lead& lead : renewed) {
    shortlist_.push_back(lead);
    std::push_heap(shortlist_.begin(), shortlist_.end());
  }
}

double ConeFinder::consider(int tensor, double least, const std::vector<int>& barred) {
  const TaskGraph& graph = timeline_.graph();
  const int writer = graph.writer[tensor];
  timeline_.add_work(3);
  const Run reader = timeline_.next_reader(tensor, peak_);
  if (reader == Timeline::kEnd || writer == timeline_.task(peak_) || writer == style_.spared_task) return 0;
  if (std::find(barred.begin(), barred.end(), writer) != barred.end()) return 0;
  const std::vector<int>& in_use = timeline_.node(peak_).reads;
  if (!graph.nodes[writer].repeatable || std::binary_search(in_use.begin(), in_use.end(), tensor)) return 0;
  return grow(tensor, reader, least);
}

double ConeFinder::score_to_beat() const { return best_.size() < kConesKept ? 0 : best_.back().score; }

/// Starts from the tensor's writer, and pulls in the latest writer of a revived input for as long as that might pay.
double ConeFinder::grow(int tensor, Run reader, double least) {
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
  double best_score = least;
  size_t best_length = 0;
  fetches_.clear();
  // At any length a cone may end by fetching what it would revive.
  const bool may_fetch = graph.has_fetches() && fetch_factor_ < INFINITY;
  const auto cost_to_fetch = [&](int task) {
    return may_fetch ? fetch_factor_ * static_cast<double>(graph.nodes[graph.fetch_of(task)].cost) : 0;
  };
  double fetch_cost = cost_to_fetch(root);
  int64_t fetched = 0;
  while (!frontier_.empty() && std::ssize(tasks_) < style_.longest) {
    if (may_fetch && score(freed - revived + fetched, cost + fetch_cost) > best_score) {
      best_score = score(freed - revived + fetched, cost + fetch_cost);
      best_length = tasks_.size();
      fetches_ = frontier_;
    }
    std::pop_heap(frontier_.begin(), frontier_.end());
    const int task = frontier_.back();
    frontier_.pop_back();
    cost += added_cost(task, reader);
    timeline_.add_work(8);
    if (score(freed, cost) <= best_score) break;
    tasks_.push_back(task);
    revived -= revived_bytes_[task];
    fetched -= revived_bytes_[task];
    fetch_cost -= cost_to_fetch(task);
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
        fetch_cost += cost_to_fetch(writer);
      }
      revived_bytes_[writer] += graph.bytes[input];
      fetched += graph.bytes[input];
    }
    if (score(freed - revived, cost) <= best_score) continue;
    best_score = score(freed - revived, cost);
    best_length = tasks_.size();
    fetches_.clear();
  }
  if (best_length == 0 && fetches_.empty()) return 0;
  if (best_score <= score_to_beat()) return best_score;
  if (best_.size() == kConesKept) best_.pop_back();
  const auto place = std::find_if(best_.begin(), best_.end(), [&](const Cone& c) { return c.score < best_score; });
  tasks_.resize(best_length);
  for (int task : fetches_) tasks_.push_back(graph.fetch_of(task));
  best_.insert(place, {best_score, reader, tasks_});
  return best_score;
}

/// The task's outputs that cross the peak and are not read before `reader`.
int64_t ConeFinder::bytes_freed(int task, Run reader) {
  const TaskGraph& graph = timeline_.graph();
  const std::vector<int>& outputs = graph.nodes[task].writes;
  if (outputs.size() == 1) return graph.bytes[outputs[0]];
  timeline_.add_work(2 * std::ssize(outputs));
  // A scan asks for each of a task's outputs in turn.
  if (std::exchange(crossing_task_, task) != task) {
    const std::vector<int>& in_use = timeline_.node(peak_).reads;
    crossing_.assign(1, {timeline_.slot(Timeline::kEnd), 0});
    for (int tensor : outputs) {
      const Run next = timeline_.next_reader(tensor, peak_);
      if (next != Timeline::kEnd && !std::binary_search(in_use.begin(), in_use.end(), tensor))
        crossing_.emplace_back(timeline_.slot(next), graph.bytes[tensor]);
    }
    std::ranges::sort(crossing_);
    for (size_t i = crossing_.size() - 1; i-- > 0;) crossing_[i].second += crossing_[i + 1].second;
  }
  return std::ranges::lower_bound(crossing_, std::pair(timeline_.slot(reader), int64_t{0}))->second;
}

/// Whether a read just before `reader` would add the tensor to the peak.
bool ConeFinder::revives(int tensor, Run reader) const {
  const RunList& touches = timeline_.touches(tensor);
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
