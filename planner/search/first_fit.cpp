#include "snug/planner/search/first_fit.h"

#include <algorithm>
#include <bit>
#include <memory_resource>

namespace snug::search {
namespace {

struct Placed {
  int begin;
  int end;
  int64_t bottom;
  int64_t top;
};

/// The buffers that are placed, lowest first. Each search passes all that lie lower, which is fastest for a few.
class List {
 public:
  int64_t place(const Buffer& buffer, int64_t& work) {
    int64_t offset = 0;
    size_t passed = 0;
    for (; passed < placed_.size() && placed_[passed].bottom < offset + buffer.bytes; ++passed) {
      const Placed& other = placed_[passed];
      // A product, since a branch on this is mispredicted half of the time.
      const int64_t meets = std::min(other.end, buffer.end) > std::max(other.begin, buffer.begin) ? 1 : 0;
      offset = std::max(offset, meets * other.top);
    }
    const auto above =
        std::ranges::partition_point(placed_, [&](const Placed& other) { return other.bottom <= offset; });
    work += static_cast<int64_t>(passed + placed_.size() / 8) + 40;
    placed_.insert(above, {buffer.begin, buffer.end, offset, offset + buffer.bytes});
    return offset;
  }

 private:
  std::vector<Placed> placed_;
};

/// Offsets that are taken, as rising ranges that do not touch. The spare room lies where the last change was, as the
/// next is mostly near it.
class Taken {
 public:
  bool empty() const { return size_ == 0; }

  void add(int64_t bottom, int64_t top, std::pmr::memory_resource& memory) {
    const int first = first_above(bottom - 1);
    int last = first;
    while (last < size_ && at(last).bottom <= top) ++last;
    if (first < last) {
      at(first) = {std::min(bottom, at(first).bottom), std::max(top, at(last - 1).top)};
      if (last == first + 1) return;
      move_gap(last);
      gap_ = first + 1;
      size_ -= last - gap_;
      return;
    }
    if (size_ == capacity_) grow(memory);
    move_gap(first);
    ranges_[gap_++] = {bottom, top};
    ++size_;
  }

  int64_t lowest_gap(int64_t offset, int64_t bytes) const {
    for (int i = first_above(offset); i < size_ && at(i).bottom < offset + bytes; ++i) offset = at(i).top;
    return offset;
  }

 private:
  struct Range {
    int64_t bottom;
    int64_t top;
  };

  Range& at(int index) const { return ranges_[index < gap_ ? index : index + capacity_ - size_]; }

  int first_above(int64_t offset) const {
    const bool early = gap_ > 0 && ranges_[gap_ - 1].top > offset;
    const std::span side =
        early ? std::span(ranges_, gap_) : std::span(ranges_ + gap_ + capacity_ - size_, size_ - gap_);
    return (early ? 0 : gap_) +
           static_cast<int>(std::ranges::upper_bound(side, offset, {}, &Range::top) - side.begin());
  }

  void move_gap(int index) {
    const int spare = capacity_ - size_;
    if (spare > 0 && index < gap_) std::copy_backward(ranges_ + index, ranges_ + gap_, ranges_ + gap_ + spare);
    if (spare > 0 && index > gap_) std::copy(ranges_ + gap_ + spare, ranges_ + index + spare, ranges_ + gap_);
    gap_ = index;
  }

  void grow(std::pmr::memory_resource& memory) {
    capacity_ = std::max(1, 2 * size_);
    Range* larger = std::pmr::polymorphic_allocator<Range>(&memory).allocate(capacity_);
    std::copy_n(ranges_, size_, larger);
    ranges_ = larger;
    gap_ = size_;
  }

  Range* ranges_ = nullptr;  // the memory resource frees them
  int size_ = 0;
  int capacity_ = 0;
  int gap_ = 0;
};

/// Gives the same answers from a segment tree over time, in which neighbours in memory have merged.
class Tree {
 public:
  explicit Tree(int steps)
      : steps_(steps), throughout_(2 * std::bit_ceil(static_cast<size_t>(steps))), anywhere_(throughout_.size()) {}

  int64_t place(const Buffer& buffer, int64_t& work) {
    obstacles_.clear();
    visit(buffer, 1, 0, steps_, [&](size_t node, bool whole) {
      const Taken& taken = (whole ? anywhere_ : throughout_)[node];
      if (!taken.empty()) obstacles_.push_back(&taken);
      work += 40;
    });
    int64_t offset = 0;
    for (size_t i = 0, agreed = 0; agreed < obstacles_.size(); i = (i + 1) % obstacles_.size(), work += 10) {
      const int64_t gap = obstacles_[i]->lowest_gap(offset, buffer.bytes);
      agreed = gap == offset ? agreed + 1 : 1;
      offset = gap;
    }
    visit(buffer, 1, 0, steps_, [&](size_t node, bool whole) {
      anywhere_[node].add(offset, offset + buffer.bytes, memory_);
      if (whole) throughout_[node].add(offset, offset + buffer.bytes, memory_);
    });
    return offset;
  }

 private:
  /// The highest nodes that lie wholly in the buffer's life, and those above them.
  template <class Visitor>
  static void visit(const Buffer& buffer, size_t node, int begin, int end, const Visitor& visitor) {
    if (buffer.end <= begin || end <= buffer.begin) return;
    const bool whole = buffer.begin <= begin && end <= buffer.end;
    visitor(node, whole);
    if (whole) return;
    visit(buffer, 2 * node, begin, (begin + end) / 2, visitor);
    visit(buffer, 2 * node + 1, (begin + end) / 2, end, visitor);
  }

  int steps_;
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<Taken> throughout_;  // by node: by buffers that span it, but not its parent
  std::vector<Taken> anywhere_;    // by those, and by all that are listed below it
  std::vector<const Taken*> obstacles_;
};

template <class Index>
Packing place_all(Index index, std::span<const Buffer> buffers, std::span<const int> order, int64_t& work) {
  Packing packing{std::vector<int64_t>(buffers.size()), 0};
  for (const int buffer : order) {
    packing.offsets[buffer] = index.place(buffers[buffer], work);
    packing.height = std::max(packing.height, packing.offsets[buffer] + buffers[buffer].bytes);
  }
  return packing;
}

}  // namespace

Packing first_fit(std::span<const Buffer> buffers, std::span<const int> order, int64_t& work) {
  constexpr size_t kFew = 3000;
  if (order.size() <= kFew) return place_all(List(), buffers, order, work);
  // Times become ranks, as a file's may be any numbers.
  std::vector<int> times;
  times.reserve(buffers.size());
  for (const Buffer& buffer : buffers) times.push_back(buffer.begin);
  std::ranges::sort(times);
  times.erase(std::unique(times.begin(), times.end()), times.end());
  const auto rank = [&](int time) { return static_cast<int>(std::ranges::lower_bound(times, time) - times.begin()); };
  std::vector<Buffer> ranked;
  ranked.reserve(buffers.size());
  for (const Buffer& buffer : buffers) ranked.push_back({rank(buffer.begin), rank(buffer.end), buffer.bytes});
  return place_all(Tree(static_cast<int>(times.size())), ranked, order, work);
}

}  // namespace snug::search
