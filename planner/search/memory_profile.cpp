#include "snug/planner/search/memory_profile.h"

#include <algorithm>
#include <array>

namespace snug::search {

MemoryProfile::MemoryProfile(int slots) : slots_(slots), tree_(2 * slots), stale_(slots + 1), is_stale_(slots) {
  is_stale_[0] = 1;  // keeps the root's parent out of the queue
}

void MemoryProfile::set(int slot, Step step) {
  tree_[slots_ + slot] = step;
  queue_parent(slots_ + slot);
}

void MemoryProfile::queue_parent(int node) {
  // Written without a branch, which would be mispredicted wherever two paths meet.
  stale_[stale_count_] = node / 2;
  stale_count_ += 1 - is_stale_[node / 2];
  is_stale_[node / 2] = 1;
}

void MemoryProfile::refresh() {
  for (int i = 0; i < stale_count_; ++i) {
    const int node = stale_[i];
    const Step left = tree_[2 * node];
    const Step right = tree_[2 * node + 1];
    tree_[node] = {left.net + right.net, std::max(left.high, left.net + right.high)};
    is_stale_[node] = 0;
    queue_parent(node);
  }
  work_ += stale_count_;
  stale_count_ = 0;
}

int64_t MemoryProfile::peak() {
  refresh();
  return std::max<int64_t>(0, tree_[1].high);
}

int MemoryProfile::peak_slot() {
  refresh();
  int node = 1;
  while (node < slots_) node = 2 * node + (tree_[2 * node].high == tree_[node].high ? 0 : 1);
  return node - slots_;
}

int64_t MemoryProfile::excess(int64_t budget, int64_t enough) {
  const int64_t worst = peak() - budget;
  if (worst <= 0 || worst > enough) return std::max<int64_t>(0, worst);
  struct Visit {
    int node;
    int64_t room;
  };
  std::array<Visit, 34> pending;  // one for each level of the tree
  pending[0] = {1, budget};
  const int terms = std::min(slots_, kMostTerms);
  int64_t total = 0;
  for (int count = 1; count > 0 && total <= enough; work_ += 2) {
    const Visit visit = pending[--count];
    if (visit.node >= terms) {
      total += tree_[visit.node].high - visit.room;
      continue;
    }
    const int left = 2 * visit.node;
    pending[count] = {left, visit.room};
    count += tree_[left].high > visit.room ? 1 : 0;
    const int64_t room = visit.room - tree_[left].net;
    pending[count] = {left + 1, room};
    count += tree_[left + 1].high > room ? 1 : 0;
  }
  return total;
}

}  // namespace snug::search
