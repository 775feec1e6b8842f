#include "snug/train/weights.h"

#include <algorithm>
#include <set>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

std::string list_some(const char* kind, const std::vector<std::string>& names) {
  constexpr size_t kShown = 4;
  if (names.empty()) return "";
  std::string text = fmt::format("; {}: ", kind);
  for (size_t i = 0; i < std::min(kShown, names.size()); ++i) text += (i > 0 ? ", " : "") + names[i];
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

}  // namespace

std::vector<const Slot*> weight_slots(const StepPlan& plan) {
  std::vector<const Slot*> slots = plan.slots_of(Role::parameter);
  for (const Slot* statistic : plan.slots_of(Role::statistic)) slots.push_back(statistic);
  return slots;
}

void check_weights(const SafetensorsFile& file, const StepPlan& plan) {
  std::vector<std::string> missing;
  std::vector<std::string> different;
  std::set<std::string> known;
  for (const Slot* slot : weight_slots(plan)) {
    known.insert(slot->name);
    const auto entry = file.entries().find(slot->name);
    // Counters change no result, and many files leave them out or reshape them.
    const bool counter = !slot->type.is_float();
    if (entry == file.entries().end()) {
      if (!counter) missing.push_back(slot->name);
    } else if (counter ? element_count(entry->second.shape) != 1
                       : entry->second.shape != slot->type.shape || !entry->second.is_float()) {
      different.push_back(fmt::format("{} is {} {} for {}", slot->name, entry->second.dtype,
                                      to_string(entry->second.shape), to_string(slot->type.shape)));
    }
  }
  std::vector<std::string> unexpected;
  for (const auto& [name, entry] : file.entries()) {
    if (!known.contains(name)) unexpected.push_back(name);
  }
  const std::string faults =
      list_some("different", different) + list_some("missing", missing) + list_some("unexpected", unexpected);
  if (!faults.empty()) reject("'{}' does not fit the model{}", file.name(), faults);
}

void read_weights(const SafetensorsFile& file, const StepPlan& plan, const SlotIo& io) {
  for (const Slot* slot : weight_slots(plan)) {
    const auto entry = file.entries().find(slot->name);
    if (entry == file.entries().end()) continue;
    io.write(*slot, [&](int64_t first, int64_t count, void* values) {
      file.read(entry->second, first, count, values, slot->type.host_dtype());
    });
  }
}

void write_weights(const std::filesystem::path& path, const StepPlan& plan, const SlotIo& io) {
  std::vector<const Slot*> slots = weight_slots(plan);
  // The widest type first keeps every tensor aligned.
  std::stable_partition(slots.begin(), slots.end(), [](const Slot* slot) { return !slot->type.is_float(); });
  std::vector<std::pair<std::string, TensorType>> tensors;
  tensors.reserve(slots.size());
  for (const Slot* slot : slots) tensors.emplace_back(slot->name, slot->type);

  AtomicFile file(path);
  const std::string header = safetensors_header(tensors);
  file.write(std::as_bytes(std::span(header)));
  for (const Slot* slot : slots) {
    io.read(*slot, [&](int64_t /*first*/, int64_t count, void* values) {
      file.write({static_cast<const std::byte*>(values), static_cast<size_t>(count * size_of(slot->type.dtype))});
    });
  }
  file.commit();
}

}  // namespace snug
