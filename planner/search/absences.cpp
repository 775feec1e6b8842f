#include "snug/planner/search/absences.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "snug/planner/search/flights.h"

namespace snug::search {
namespace {

constexpr double kCaution = 0.7;  // links differ between hosts, and uploads share them

int64_t bytes_of(const IdleTimes& times, const Streamed& streamed, int buffer) {
  return buffer < times.states ? streamed[buffer] : times.buffers[buffer].bytes;
}

/// Places on the host for tensors. Networks have few sizes, so a place serves only its own.
class HostPlaces {
 public:
  explicit HostPlaces(int64_t limit) : limit_(limit) {}

  /// For the steps [begin, end], or -1 if the limit leaves none.
  int64_t take(int64_t bytes, int begin, int end) {
    auto& places = by_size_[bytes];
    int64_t offset = height_;
    if (!places.empty() && places.top().first < begin) {
      offset = places.top().second;
      places.pop();
    }
    wanted_ = std::max(wanted_, offset + bytes);
    if (offset + bytes > limit_) return -1;
    height_ = std::max(height_, offset + bytes);
    places.emplace(end, offset);
    return offset;
  }
  int64_t height() const { return height_; }
  int64_t wanted() const { return wanted_; }

 private:
  using Place = std::pair<int, int64_t>;  // its last step, and its offset
  std::map<int64_t, std::priority_queue<Place, std::vector<Place>, std::greater<>>> by_size_;
  int64_t limit_;
  int64_t height_ = 0;
  int64_t wanted_ = 0;
};

/// Bytes that are away over ranges of steps, read from the first step to the last.
class Relief {
 public:
  explicit Relief(int steps) : change_(steps + 2) {}

  void add(int begin, int end, int64_t bytes) {
    if (end <= std::max(begin, step_)) return;
    (begin <= step_ ? now_ : change_[begin]) += bytes;
    change_[end] -= bytes;
  }
  void advance() { now_ += change_[++step_]; }
  int64_t now() const { return now_; }

 private:
  std::vector<int64_t> change_;
  int step_ = -1;
  int64_t now_ = 0;
};

std::vector<int64_t> least_live(const IdleTimes& times, const Streamed& streamed) {
  std::vector<Leave> all;
  all.reserve(times.idle.size());
  for (const Idle& idle : times.idle) all.push_back({idle, bytes_of(times, streamed, idle.buffer)});
  return live_without(times, all, std::accumulate(streamed.begin(), streamed.end(), int64_t{0}));
}

/// By idle stretch. With all on the host, it takes back each that has room: first those that are large, and relieve
/// few of the steps that are over the cap.
std::vector<bool> find_stayers(const IdleTimes& times, const Streamed& streamed, int64_t cap) {
  std::vector<int64_t> live = least_live(times, streamed);
  std::vector<int> full_before{0};
  const int64_t states = std::accumulate(streamed.begin(), streamed.end(), int64_t{0});
  for (const int64_t bytes : times.live) full_before.push_back(full_before.back() + (bytes + states > cap ? 1 : 0));
  std::vector<std::pair<double, int>> ranked;
  for (int i = 0; i < std::ssize(times.idle); ++i) {
    const Idle& idle = times.idle[i];
    const auto bytes = static_cast<double>(bytes_of(times, streamed, idle.buffer));
    if (bytes > 0 && idle.after >= 0 && idle.before < times.steps())
      ranked.emplace_back((full_before[idle.before] - full_before[idle.after + 1]) / bytes, i);
  }
  std::ranges::sort(ranked);
  std::vector<bool> stays(times.idle.size());
  for (const auto& [bargain, i] : ranked) {
    const Idle& idle = times.idle[i];
    const int64_t bytes = bytes_of(times, streamed, idle.buffer);
    const std::span stretch(live.begin() + idle.after + 1, live.begin() + idle.before);
    if (std::ranges::any_of(stretch, [&](int64_t held) { return held + bytes > cap; })) continue;
    stays[i] = true;
    for (int64_t& held : stretch) held += bytes;
  }
  return stays;
}

/// Walks along the order, and wherever it is over the cap sends away what is needed last, as Belady's rule does.
class Sweep {
 public:
  Sweep(const IdleTimes& times, const Streamed& streamed, const Link& link, Pace pace)
      : times_(times),
        streamed_(streamed),
        link_(link),
        pace_(pace),
        taken_(times.idle.size()),
        saves_(times.idle.size()),
        saved_(times.buffers.size(), -1),
        host_offsets_(times.buffers.size(), -1),
        host_(link.host_bytes),
        at_rest_(times.steps()),
        in_flight_(times.steps()) {}

  void run(int64_t cap) {
    stays_ = pace_ == Pace::sparing ? find_stayers(times_, streamed_, cap) : std::vector<bool>(taken_.size());
    fetch_first_uses();
    const int64_t states = std::accumulate(streamed_.begin(), streamed_.end(), int64_t{0});
    size_t next = 0;
    for (step_ = 0; step_ <= times_.steps(); ++step_) {
      at_rest_.advance();
      in_flight_.advance();
      for (; next < times_.idle.size() && times_.idle[next].after < step_; ++next) open(static_cast<int>(next));
      if (step_ == times_.steps()) break;
      for (; !too_soon_.empty() && -too_soon_.top().first <= step_; too_soon_.pop())
        hideable_.emplace(times_.idle[too_soon_.top().second].before, too_soon_.top().second);
      const int64_t excess = times_.live[step_] + states - cap;
      while (in_flight_.now() < excess && !hideable_.empty()) take_if_hidden(pop(hideable_));
      while (at_rest_.now() < excess && !any_.empty()) take_anyway(pop(any_));
    }
  }

  std::vector<Leave> leaves() const {
    std::vector<Leave> leaves;
    for (size_t i = 0; i < times_.idle.size(); ++i) {
      const Idle& idle = times_.idle[i];
      if (taken_[i]) leaves.push_back({idle, bytes(idle), saves_[i], host_offsets_[idle.buffer]});
    }
    return leaves;
  }
  const HostPlaces& host() const { return host_; }

 private:
  using Queue = std::priority_queue<std::pair<int, int>>;  // a rank, and an index in `idle`

  static int pop(Queue& queue) {
    const int index = queue.top().second;
    queue.pop();
    return index;
  }
  int64_t bytes(const Idle& idle) const { return bytes_of(times_, streamed_, idle.buffer); }
  double length(const Idle& idle) const { return link_.cost_per_byte * static_cast<double>(bytes(idle)) / kCaution; }
  bool is_unsaved(const Idle& idle) const { return idle.written > saved_[idle.buffer]; }

  // A state is on the host when the order starts, so these copies are no choice, and get the link first.
  void fetch_first_uses() {
    for (size_t i = 0; i < times_.idle.size() && times_.idle[i].after < 0; ++i) {
      const Idle& idle = times_.idle[i];
      if (bytes(idle) == 0) continue;
      taken_[i] = true;
      at_rest_.add(0, idle.before, bytes(idle));
      if (idle.before == times_.steps()) {
        in_flight_.add(0, idle.before, bytes(idle));
        continue;
      }
      // Only its own time counts here: where the link is the limit, a queue would reach back to the start.
      in_flight_.add(0, std::max(0, times_.step_at(times_.starts[idle.before] - length(idle))), bytes(idle));
      if (pace_ == Pace::queued)
        back_.book(back_.latest_start(times_.starts[idle.before], length(idle), 0), length(idle));
    }
  }

  void open(int index) {
    const Idle& idle = times_.idle[index];
    if (bytes(idle) == 0 || taken_[index] || stays_[index]) return;
    if (idle.before < times_.steps()) {
      hideable_.emplace(idle.before, index);
      any_.emplace(idle.before, index);
      return;
    }
    const double leaves = times_.starts[idle.written + 1];
    const int gone = is_unsaved(idle) ? std::min(times_.step_at(leaves + length(idle)) + 1, idle.before) : step_;
    if (is_unsaved(idle) && pace_ == Pace::queued)
      out_.book(out_.earliest_start(leaves, length(idle), times_.starts.back()), length(idle));
    take(index, gone, idle.before);
  }

  void take_if_hidden(int index) {
    const Idle& idle = times_.idle[index];
    if (taken_[index] || idle.before <= step_) return;
    const double returns = back_.latest_start(times_.starts[idle.before], length(idle), times_.starts[step_]);
    if (returns < times_.starts[step_ + 1]) return;
    const bool unsaved = is_unsaved(idle);
    const double leaves = unsaved ? out_.earliest_start(times_.starts[idle.written + 1], length(idle), returns) : 0;
    const int gone = unsaved ? times_.step_at(leaves + length(idle)) + 1 : step_;
    if (gone > step_) return too_soon_.emplace(-gone, index);
    if (!take(index, step_, times_.step_at(returns)) || pace_ != Pace::queued) return;
    back_.book(returns, length(idle));
    if (unsaved) out_.book(leaves, length(idle));
  }

  void take_anyway(int index) {
    if (!taken_[index] && times_.idle[index].before > step_) take(index, step_, times_.idle[index].before);
  }

  /// With its copies' time it is away over [gone, returns).
  bool take(int index, int gone, int returns) {
    const Idle& idle = times_.idle[index];
    int64_t& offset = host_offsets_[idle.buffer];
    if (idle.buffer >= times_.states && offset < 0) {
      offset = host_.take(bytes(idle), idle.written + 1, times_.buffers[idle.buffer].end);
      if (offset < 0) return false;
    }
    taken_[index] = true;
    saves_[index] = is_unsaved(idle);
    saved_[idle.buffer] = idle.after;
    at_rest_.add(step_, idle.before, bytes(idle));
    in_flight_.add(gone, returns, bytes(idle));
    return true;
  }

  const IdleTimes& times_;
  const Streamed& streamed_;
  Link link_;
  Pace pace_;
  int step_ = 0;
  std::vector<bool> taken_;            // by idle stretch
  std::vector<bool> stays_;            // the same
  std::vector<bool> saves_;            // the same
  std::vector<int> saved_;             // by buffer: the step after which the host's copy was made
  std::vector<int64_t> host_offsets_;  // by buffer
  HostPlaces host_;
  Relief at_rest_;    // if copies took no time
  Relief in_flight_;  // if each took its time
  Bookings out_;
  Bookings back_;
  Queue hideable_;  // not yet tried at a step by which they could have left
  Queue too_soon_;  // by the step at which they could have
  Queue any_;
};

}  // namespace

Absences choose_absences(const IdleTimes& times, const Streamed& streamed, const Link& link, int64_t cap, Pace pace) {
  Sweep sweep(times, streamed, link, pace);
  sweep.run(cap);
  Absences absences = time_flights(times, sweep.leaves(), std::accumulate(streamed.begin(), streamed.end(), int64_t{0}),
                                   link, cap, pace);
  absences.host_bytes = sweep.host().height();
  absences.wanted_host_bytes = sweep.host().wanted();
  return absences;
}

int64_t least_peak(const IdleTimes& times, const Streamed& streamed) {
  const std::vector<int64_t> live = least_live(times, streamed);
  return live.empty() ? 0 : std::ranges::max(live);
}

}  // namespace snug::search
