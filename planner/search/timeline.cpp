#include "snug/planner/search/timeline.h"

#include <algorithm>
#include <bit>

namespace snug::search {
namespace {

constexpr int kWorkPerTouch = 6;

}  // namespace

Timeline::Timeline(const TaskGraph& graph, const Order& order)
    : graph_(&graph), runs_of_(graph.size(), &lists_), touches_(graph.bytes.size(), &lists_) {
  for (RunList& list : runs_of_) list.reserve(2);
  for (RunList& list : touches_) list.reserve(4);
  assign(order);
}

void Timeline::assign(const Order& order) {
  for (RunList& list : runs_of_) list.clear();
  for (RunList& list : touches_) list.clear();
  runs_.assign(1, Entry{});
  spare_.clear();
  edits_.clear();
  size_ = 0;
  cost_ = 0;
  const auto width = static_cast<int64_t>(std::bit_ceil(3 * order.size() + 16));
  resize_row(static_cast<int>(width));
  for (int number : order) {
    const int task = graph_->task_of(number);
    const Run run = ++size_;
    runs_.push_back({task, number, static_cast<int>(run * width / (std::ssize(order) + 1)), run - 1, kEnd, 0});
    runs_[run - 1].next = runs_[kEnd].previous = run;
    run_at_[slot(run)] = run;
    runs_of_[task].push_back(run);
    cost_ += node(run).cost;
    for (int tensor : node(run).reads) add_touch(tensor, run);
    for (int tensor : node(run).writes) add_touch(tensor, run);
    update_step(run);
  }
}

Order Timeline::order() const {
  Order order;
  order.reserve(size_);
  for (Run run = next(kEnd); run != kEnd; run = next(run)) order.push_back(node_number(run));
  return order;
}

Run Timeline::run_from(int slot) const {
  while (slot < std::ssize(run_at_) && run_at_[slot] == kEnd) ++slot;
  return slot < std::ssize(run_at_) ? run_at_[slot] : kEnd;
}

Run Timeline::next_reader(int tensor, Run run) const {
  const RunList& list = touches_[tensor];
  const int next = count_below(list, slot(run) + 1);
  return next == std::ssize(list) || writes(list[next], tensor) ? kEnd : list[next];
}

Run Timeline::last_touch(int tensor, Run run) const {
  const RunList& writers = runs_of_[graph_->writer[tensor]];
  const int next = count_below(writers, slot(run) + 1);
  return next == std::ssize(writers) ? touches_[tensor].back()
                                     : touches_[tensor][touches_before(tensor, writers[next]) - 1];
}

Run Timeline::source(int tensor, Run run) const {
  const RunList& writers = runs_of_[graph_->writer[tensor]];
  const int earlier = count_below(writers, slot(run));
  return earlier == 0 ? kEnd : writers[earlier - 1];
}

bool Timeline::can_erase(Run run) const {
  const RunList& siblings = runs_of_[task(run)];
  return siblings.size() > 1 && (siblings[0] != run || is_idle(run));
}

bool Timeline::is_idle(Run run) const {
  const std::vector<int>& outputs = node(run).writes;
  const RunList& siblings = runs_of_[task(run)];
  return siblings.size() > 1 && !(siblings[0] == run && is_fetch(siblings[1])) &&
         std::all_of(outputs.begin(), outputs.end(), [&](int tensor) { return next_reader(tensor, run) == kEnd; });
}

Run Timeline::insert(int number, Run before) {
  const Run run = link(number, before);
  edits_.push_back({run, number, before, true});
  return run;
}

void Timeline::erase(Run run) {
  edits_.push_back({run, node_number(run), next(run), false});
  unlink(run);
}

void Timeline::erase_with_feeders(Run run) {
  // The log is the work list. An erased run keeps its slot number until the next insertion.
  size_t done = edits_.size();
  for (erase(run); done < edits_.size(); ++done) {
    const Edit erased = edits_[done];
    for (int tensor : graph_->nodes[erased.node].reads) {
      const Run feeder = source(tensor, erased.run);
      if (feeder != kEnd && is_idle(feeder)) erase(feeder);
    }
  }
}

void Timeline::undo(size_t kept) {
  for (; edits_.size() > kept; edits_.pop_back()) {
    const Edit& edit = edits_.back();
    if (edit.inserted) {
      unlink(edit.run);
    } else {
      link(edit.node, edit.was_before);
    }
  }
}

Run Timeline::link(int number, Run before) {
  const int task = graph_->task_of(number);
  if (spare_.empty()) {
    spare_.push_back(static_cast<Run>(runs_.size()));
    runs_.emplace_back();
  }
  const Run run = spare_.back();
  spare_.pop_back();
  runs_[run] = {task, number, -1, previous(before), before, 0};
  runs_[previous(before)].next = run;
  runs_[before].previous = run;
  ++size_;
  cost_ += node(run).cost;
  find_slot(run);
  RunList& siblings = runs_of_[task];
  siblings.insert(std::find_if(siblings.begin(), siblings.end(), [&](Run r) { return slot(r) > slot(run); }), run);
  for (int tensor : node(run).reads) add_touch(tensor, run);
  for (int tensor : node(run).writes) add_touch(tensor, run);
  update_step(run);
  return run;
}

void Timeline::unlink(Run run) {
  for (int tensor : node(run).reads) remove_touch(tensor, run);
  for (int tensor : node(run).writes) remove_touch(tensor, run);
  std::erase(runs_of_[task(run)], run);
  profile_.set(slot(run), {});
  run_at_[slot(run)] = kEnd;
  runs_[previous(run)].next = next(run);
  runs_[next(run)].previous = previous(run);
  --size_;
  cost_ -= node(run).cost;
  runs_[run].task = -1;
  spare_.push_back(run);
}

void Timeline::add_touch(int tensor, Run run) {
  RunList& list = touches_[tensor];
  const int at = touches_before(tensor, run);
  const bool read_follows = at < std::ssize(list) && !writes(list[at], tensor);
  const bool is_read = !writes(run, tensor);
  const int64_t bytes = graph_->bytes[tensor];
  list.insert(list.begin() + at, run);
  work_ += kWorkPerTouch + std::min(at, 32 + at / 16) / 4;
  if (!read_follows) runs_[run].freed_bytes += bytes;
  if (at == 0 || is_read == read_follows) return;
  runs_[list[at - 1]].freed_bytes += is_read ? -bytes : bytes;
  update_step(list[at - 1]);
}

void Timeline::remove_touch(int tensor, Run run) {
  RunList& list = touches_[tensor];
  const int at = touches_before(tensor, run);
  list.erase(list.begin() + at);
  work_ += kWorkPerTouch + std::min(at, 32 + at / 16) / 4;
  const bool read_follows = at < std::ssize(list) && !writes(list[at], tensor);
  const bool is_read = !writes(run, tensor);
  if (at == 0 || is_read == read_follows) return;
  const int64_t bytes = graph_->bytes[tensor];
  runs_[list[at - 1]].freed_bytes += is_read ? bytes : -bytes;
  update_step(list[at - 1]);
}

void Timeline::update_step(Run run) {
  const Node& step = node(run);
  int64_t high = step.written_bytes + step.scratch_bytes;
  choose_overwrites(
      step.overwrites, [&](int tensor) { return next_reader(tensor, run) == kEnd; },
      [&](const Overwrite& pair) { high -= graph_->bytes[pair.read]; });
  profile_.set(slot(run), {step.written_bytes - runs_[run].freed_bytes, high});
}

/// Takes the middle of the gap. Without a gap, spreads out the smallest window around it that is sparse enough.
void Timeline::find_slot(Run run) {
  const int low = previous(run) == kEnd ? -1 : slot(previous(run));
  const int high = slot(next(run));
  if (high - low > 1) {
    runs_[run].slot = (low + high) / 2;
    run_at_[slot(run)] = run;
    return;
  }
  Run first = run;
  Run last = run;
  int count = 1;
  for (int width = 8;; width *= 2) {
    const int begin = std::max(low, 0) / width * width;
    for (; previous(first) != kEnd && slot(previous(first)) >= begin; ++count) first = previous(first);
    for (; next(last) != kEnd && slot(next(last)) < begin + width; ++count) last = next(last);
    // Wider windows must be sparser, or the same wide one would be spread again and again.
    const int percent_allowed = std::max(40, 90 - 5 * std::countr_zero(static_cast<unsigned>(width)));
    if (int64_t{100} * count <= int64_t{percent_allowed} * width) return spread(first, count, begin, width);
  }
}

void Timeline::spread(Run first, int count, int begin, int width) {
  moving_.assign(count, {});
  Run run = first;
  for (int i = 0; i < count; ++i, run = next(run)) {
    if (slot(run) < 0) continue;
    moving_[i] = profile_.at(slot(run));
    profile_.set(slot(run), {});
    run_at_[slot(run)] = kEnd;
  }
  if (width > std::ssize(run_at_)) resize_row(width);
  run = first;
  for (int i = 0; i < count; ++i, run = next(run)) {
    runs_[run].slot = begin + static_cast<int>((2 * i + 1) * int64_t{width} / (2 * count));
    run_at_[slot(run)] = run;
    profile_.set(slot(run), moving_[i]);
  }
  work_ += 2 * count;
}

void Timeline::resize_row(int width) {
  work_ += profile_.work() + width;
  profile_ = MemoryProfile(width);
  run_at_.assign(width, kEnd);
  runs_[kEnd].slot = width;
}

}  // namespace snug::search
