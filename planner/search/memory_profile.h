#pragma once

#include <cstdint>
#include <vector>

namespace snug::search {

/// Memory over a row of slots, as a tree of prefix sums. Changes are gathered and applied at the next question.
class MemoryProfile {
 public:
  /// Both are relative to what is live before the slot.
  struct Step {
    int64_t net = 0;          // left afterwards
    int64_t high = kNothing;  // at the highest point
  };

  /// `slots` is a power of two.
  explicit MemoryProfile(int slots = 2);

  void set(int slot, Step step);
  Step at(int slot) const { return tree_[slots_ + slot]; }

  int64_t peak();
  int peak_slot();

  /// The sum over all slots of the bytes above `budget`. It stops counting once past `enough`. In a long row,
  /// neighbours count as one, by their highest, so that the time is bounded.
  int64_t excess(int64_t budget, int64_t enough);

  /// Tree nodes visited so far.
  int64_t work() const { return work_; }

 private:
  static constexpr int kMostTerms = 4096;
  static constexpr int64_t kNothing = INT64_MIN / 2;

  void refresh();
  void queue_parent(int node);

  int slots_;
  std::vector<Step> tree_;
  std::vector<int> stale_;  // a queue, so children come before parents
  std::vector<int> is_stale_;
  int stale_count_ = 0;
  int64_t work_ = 0;
};

}  // namespace snug::search
