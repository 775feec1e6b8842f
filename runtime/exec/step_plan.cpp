#include "snug/runtime/exec/step_plan.h"

#include <algorithm>

namespace snug {

const Slot* StepPlan::find(Role role, std::string_view name) const {
  for (const Slot& slot : slots) {
    if (slot.role == role && slot.name == name) return &slot;
  }
  return nullptr;
}

std::vector<const Slot*> StepPlan::slots_of(Role role) const {
  std::vector<const Slot*> found;
  for (const Slot& slot : slots) {
    if (slot.role == role) found.push_back(&slot);
  }
  return found;
}

Bytes StepPlan::states_end() const {
  Bytes end = 0;
  for (const Slot& slot : slots) {
    if (slot.offset < kHostBase) end = std::max(end, slot.region().end());
  }
  return end;
}

std::vector<int64_t> split_batch(int64_t samples, int64_t limit) {
  if (samples == 0) return {};
  const int64_t pieces = ceil_div(samples, limit);
  std::vector<int64_t> sizes(pieces, samples / pieces);
  for (int64_t i = 0; i < samples % pieces; ++i) ++sizes[i];
  return sizes;
}

}  // namespace snug
