#include "snug/planner/search/packing.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "snug/planner/search/first_fit.h"
#include "snug/planner/search/skyline_search.h"

namespace snug::search {
namespace {

struct Effort {
  int64_t work;
  int64_t first_try_work;
  size_t least_searched;  // the search places between this many buffers and four times as many, and first fit the rest
  double close_gap;       // a height within this share of the live peak is not worth improving
  int wide_gap_factor;    // multiplies the work while the gap is wide
};
constexpr Effort kFullEffort{1'300'000'000, 30'000'000, 1000, 0, 1};
constexpr double kWideGap = 0.015;
constexpr int kLeastPasses = 5;  // of first fit, however many buffers there are

/// What a search of a few buffers does not find soon is hardly ever there.
Effort planner_effort(int64_t buffers) {
  const int64_t work = std::clamp<int64_t>(60 * buffers * buffers, 300'000, 15'000'000);
  return {work, std::min<int64_t>(work / 4, 1'000'000), 120, 0.0005, 5};
}

int64_t live_peak(std::span<const Buffer> buffers) {
  std::vector<std::pair<int, int64_t>> changes;
  for (const Buffer& buffer : buffers) {
    changes.emplace_back(buffer.begin, buffer.bytes);
    changes.emplace_back(buffer.end, -buffer.bytes);
  }
  std::sort(changes.begin(), changes.end());
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& change : changes) peak = std::max(peak, live += change.second);
  return peak;
}

int64_t life(const Buffer& buffer) { return int64_t{buffer.end} - buffer.begin; }

/// Highest rank first; equals keep their order.
template <class Rank>
std::vector<int> ranked(std::vector<int> indexes, Rank rank) {
  std::stable_sort(indexes.begin(), indexes.end(), [&](int a, int b) { return rank(a) > rank(b); });
  return indexes;
}

/// Leaves out the buffers that take no room; they stay at offset 0.
std::vector<int> largest_first(std::span<const Buffer> buffers) {
  std::vector<int> indexes;
  for (int index = 0; index < std::ssize(buffers); ++index) {
    const Buffer& buffer = buffers[index];
    if (buffer.bytes < 0 || life(buffer) < 0) throw std::invalid_argument("a buffer has a negative size or lifetime");
    if (buffer.bytes > 0 && life(buffer) > 0) indexes.push_back(index);
  }
  return ranked(indexes, [&](int index) { return std::pair(buffers[index].bytes, life(buffers[index])); });
}

class Packer {
 public:
  Packer(std::span<const Buffer> buffers, const Effort& effort)
      : buffers_(buffers),
        effort_(effort),
        by_size_(largest_first(buffers)),
        live_peak_(live_peak(buffers)),
        best_order_(by_size_) {
    best_ = first_fit(buffers_, by_size_, work_);
    search_only(by_size_.size() / 6);
    least_work_ = kLeastPasses * work_;
    // Mostly size, and a little lifetime.
    for (const Buffer& buffer : buffers_) awkwardness_.push_back(buffer.bytes * std::sqrt(std::sqrt(life(buffer))));
  }

  /// Alternates between the goal and a height part of the way to it, as either may be the easier.
  Packing run(int64_t capacity) {
    for (int ratio : {4, 2, 12, 36}) place_long_lived_first(ratio);
    for (int64_t work = effort_.first_try_work; !is_done(); work += work / 8) {
      const int64_t goal = best_.height > capacity ? std::max(capacity, live_peak_) : live_peak_;
      search_for(goal, work);
      const auto easier = goal + static_cast<int64_t>((best_.height - goal) * (0.2 + 0.6 * random_.unit()));
      if (!search_for(easier, work)) search_only(searched_count_ * 3 / 4);
      promote_highest(work / 4);
    }
    return best_;
  }

 private:
  int64_t work_left() const {
    const bool is_wide = best_.height - live_peak_ > kWideGap * live_peak_;
    return std::max(least_work_, effort_.work * (is_wide ? effort_.wide_gap_factor : 1)) - work_;
  }
  bool is_done() const { return best_.height - live_peak_ <= effort_.close_gap * live_peak_ || work_left() <= 0; }

  Packing try_order(const std::vector<int>& order) {
    Packing packing = first_fit(buffers_, order, work_);
    if (packing.height <= best_.height) {
      best_ = packing;
      best_order_ = order;
    }
    return packing;
  }

  /// By size, a small buffer that lives long comes last and finds no gap. In a training step such buffers nest like a
  /// stack, so they waste little at the bottom.
  void place_long_lived_first(int ratio) {
    if (is_done()) return;
    int64_t longest = 0;
    for (int index : by_size_) longest = std::max(longest, life(buffers_[index]));
    try_order(ranked(by_size_, [&](int i) { return life(buffers_[i]) * ratio > longest ? life(buffers_[i]) : 0; }));
  }

  /// Fewer buffers make the search easier, and more leave less to first fit.
  void search_only(size_t count) {
    count = std::min(by_size_.size(), std::clamp(count, effort_.least_searched, 4 * effort_.least_searched));
    if (count != searched_count_) search_.reset();
    searched_count_ = count;
  }

  /// Whether the search, at least, got its own buffers under the height.
  bool search_for(int64_t height, int64_t work) {
    if (is_done() || height >= best_.height) return true;
    SkylineSearch& search = search_ ? *search_ : search_.emplace(choose_searched());
    const int64_t before = search.work();
    const auto offsets = search.fit(height, std::min(work, work_left()));
    work_ += search.work() - before;
    if (offsets) place_rest_around(*offsets, height);
    return offsets.has_value();
  }

  std::vector<Buffer> choose_searched() {
    searched_ = ranked(by_size_, [&](int index) { return awkwardness_[index]; });
    searched_.resize(searched_count_);
    work_ += 50 * std::ssize(by_size_);
    std::vector<Buffer> chosen;
    chosen.reserve(searched_.size());
    for (int index : searched_) chosen.push_back(buffers_[index]);
    return chosen;
  }

  /// First fit, taken from the bottom up, puts no buffer higher than the search did. Any other that then sticks out
  /// has proved awkward, and is more likely to be searched next time.
  void place_rest_around(const std::vector<int64_t>& offsets, int64_t height) {
    std::vector<int64_t> offset_of(buffers_.size(), INT64_MAX);
    for (size_t i = 0; i < offsets.size(); ++i) offset_of[searched_[i]] = offsets[i];
    const Packing packing = try_order(ranked(by_size_, [&](int index) { return -offset_of[index]; }));
    if (packing.height <= height) return;
    for (int index : by_size_) {
      if (packing.offsets[index] + buffers_[index].bytes > height) awkwardness_[index] *= 4;
    }
    search_.reset();
    search_only(searched_count_ * 5 / 4);
  }

  /// Lets one of the buffers that reach highest choose its place earlier.
  void promote_highest(int64_t work) {
    for (const int64_t deadline = work_ + work; work_ < deadline && !is_done();) {
      const int64_t line = best_.height - 1 - static_cast<int64_t>(random_.unit() * (best_.height - live_peak_));
      std::vector<int> too_high;
      for (int i = 0; i < std::ssize(best_order_); ++i) {
        if (best_.offsets[best_order_[i]] + buffers_[best_order_[i]].bytes > line) too_high.push_back(i);
      }
      std::vector<int> order = best_order_;
      const auto chosen = order.begin() + too_high[random_.below(std::ssize(too_high))];
      std::rotate(order.begin() + random_.below(chosen - order.begin()), chosen, chosen + 1);
      try_order(order);
    }
  }

  std::span<const Buffer> buffers_;
  Effort effort_;
  std::vector<int> by_size_;
  int64_t live_peak_;
  std::vector<int> best_order_;  // in which first fit gives `best_`
  Packing best_;
  std::vector<double> awkwardness_;  // by buffer
  size_t searched_count_ = 0;
  std::vector<int> searched_;
  std::optional<SkylineSearch> search_;
  Random random_{1};
  int64_t work_ = 0;
  int64_t least_work_ = 0;
};

}  // namespace

Packing pack(std::span<const Buffer> buffers) { return Packer(buffers, planner_effort(std::ssize(buffers))).run(0); }

Packing pack(std::span<const Buffer> buffers, int64_t capacity) { return Packer(buffers, kFullEffort).run(capacity); }

}  // namespace snug::search
