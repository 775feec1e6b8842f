#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "snug/planner/search/problem.h"

namespace snug::search {

/// A packing that is being built from the bottom up, and can be taken back.
///
/// Time is cut into sections, one for each largest set of buffers that live together. A section has a floor, below
/// which nothing more is placed. It is closed when nothing may lie directly on that floor either.
class Skyline {
 public:
  /// The sections [begin, end).
  struct Range {
    int begin = 0;
    int end = 0;
    bool operator==(const Range&) const = default;
    bool meets(Range other) const { return begin < other.end && other.begin < end; }
    Range joined(Range other) const { return {std::min(begin, other.begin), std::max(end, other.end)}; }
  };
  struct Ceiling {
    int64_t capacity = 0;
    double withheld = 0;  // this share of the room is held back, so that slack is not all wasted near the bottom
    int64_t room_above(int64_t floor) const {
      return capacity - floor - static_cast<int64_t>(withheld * static_cast<double>(capacity - floor));
    }
  };
  struct Overflow {
    int section = 0;
    int64_t height = 0;  // what cannot start below this does not fit above it
  };
  static constexpr int64_t kWall = INT64_MAX / 2;

  /// Each buffer must have a size and a lifetime.
  explicit Skyline(std::span<const Buffer> buffers);

  int sections() const { return static_cast<int>(level_.size()); }
  int buffers() const { return static_cast<int>(bytes_.size()); }
  int64_t bytes(int buffer) const { return bytes_[buffer]; }
  Range span(int buffer) const { return span_[buffer]; }
  /// Buffers are renumbered by their first section. This is the first that begins in `section` or later.
  int first_from(int section) const { return first_from_[section]; }
  int given_index(int buffer) const { return given_index_[buffer]; }
  bool is_placed(int buffer) const { return offset_[buffer] >= 0; }
  int64_t offset(int buffer) const { return offset_[buffer]; }

  /// Twice the floor, plus one when closed, so that a closed section bounds its open neighbours like a higher one.
  int64_t level(int section) const { return level_[section]; }
  int64_t floor(int section) const { return level_[section] / 2; }
  int64_t unplaced_bytes(int section) const { return unplaced_bytes_[section]; }
  /// Whether an unplaced buffer spans both this section and the one before.
  bool is_tied_to_previous(int section) const { return ties_[section] > 0; }
  /// The buffer placed last of those that begin in this section, or -1.
  int last_placed_from(int section) const { return static_cast<int>(last_placed_[section]); }

  /// On the floor, which must be flat under it.
  void place(int buffer);
  void raise(Range range, int64_t level);

  /// Looks for a section of `part` that cannot hold what is left. Call it after each rise in a floor.
  std::optional<Overflow> find_overflow(Range part, Range changed, const Ceiling& ceiling);

  size_t mark() const { return trail_.size(); }
  void undo(size_t mark);

  int64_t work() const { return work_; }
  void add_work(int64_t units) { work_ += units; }

 private:
  std::optional<Overflow> stack_overtaken(Range affected, const Ceiling& ceiling);
  void set(int64_t& cell, int64_t value) { trail_.emplace_back(&cell, std::exchange(cell, value)); }

  std::vector<int> given_index_;
  std::vector<int> first_from_;
  std::vector<Range> span_;
  std::vector<int64_t> bytes_;
  std::vector<int64_t> offset_;
  std::vector<int64_t> lowest_;  // by buffer: the highest floor under it
  std::vector<int64_t> level_;
  std::vector<int64_t> unplaced_bytes_;
  std::vector<int64_t> ties_;
  std::vector<int64_t> last_placed_;
  std::vector<std::pair<int64_t*, int64_t>> trail_;
  std::vector<int64_t> load_;
  std::vector<int> overtaken_;  // the buffers whose lowest offset a rise has just passed
  int64_t work_ = 0;
};

}  // namespace snug::search
