#include "snug/train/files/slot_files.h"

#include <algorithm>
#include <set>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"

namespace snug {

Mismatch::Mismatch(const SafetensorsFile& file, const NamedSlots& slots) {
  std::set<std::string> known;
  for (const auto& [name, slot] : slots) {
    known.insert(name);
    const auto entry = file.entries().find(name);
    const bool counter = !slot->type.is_float();
    if (entry == file.entries().end()) {
      // Batch norm's counters change no result, and many files leave them out or reshape them.
      if (!counter || slot->role != Role::statistic) missing.emplace_back(name, slot);
    } else if (counter ? element_count(entry->second.shape) != 1
                       : entry->second.shape != slot->type.shape || !entry->second.is_float()) {
      different.emplace_back(name, slot);
    }
  }
  for (const auto& [name, entry] : file.entries()) {
    if (!known.contains(name)) unexpected.push_back(name);
  }
}

std::string Mismatch::describe(const SafetensorsFile& file) const {
  std::map<std::string, std::vector<std::string>> faults;
  for (const auto& [name, slot] : different) {
    const SafetensorsFile::Entry& entry = file.entries().at(name);
    faults["different"].push_back(
        fmt::format("{} is {} {} for {}", name, entry.dtype, to_string(entry.shape), to_string(slot->type.shape)));
  }
  for (const auto& [name, slot] : missing) faults["missing"].push_back(name);
  if (!unexpected.empty()) faults["unexpected"] = unexpected;
  std::string text;
  for (const auto& [kind, names] : faults) text += fmt::format("; {}: {}", kind, list_some(names));
  return text;
}

std::string list_some(const std::vector<std::string>& names) {
  constexpr size_t kShown = 4;
  std::string text;
  for (size_t i = 0; i < std::min(kShown, names.size()); ++i) text += (i > 0 ? ", " : "") + names[i];
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

void read_slots(const SafetensorsFile& file, const NamedSlots& slots, const SlotIo& io) {
  for (const auto& [name, slot] : slots) {
    const auto entry = file.entries().find(name);
    if (entry == file.entries().end()) continue;
    io.write(*slot, [&, dtype = slot->type.host_dtype()](int64_t first, int64_t count, void* values) {
      file.read(entry->second, first, count, values, dtype);
      if (dtype != DType::i64) return;
      // Steps go on counting from these.
      for (int64_t& counter : std::span(static_cast<int64_t*>(values), count)) counter = std::min(counter, kMostCount);
    });
  }
}

void write_slots(const std::filesystem::path& path, NamedSlots slots, const Metadata& metadata, const SlotIo& io) {
  // The widest type first keeps every tensor aligned.
  std::stable_partition(slots.begin(), slots.end(), [](const auto& named) { return !named.second->type.is_float(); });
  std::vector<std::pair<std::string, TensorType>> tensors;
  tensors.reserve(slots.size());
  for (const auto& [name, slot] : slots) tensors.emplace_back(name, slot->type);

  io.peers.together("saving", [&] {
    std::optional<AtomicFile> file;
    const std::string header = safetensors_header(tensors, metadata);
    if (io.peers.leads()) file.emplace(path).write(std::as_bytes(std::span(header)));
    for (const auto& [name, slot] : slots) {
      if (!file && !SlotIo::is_scattered(*slot)) continue;
      io.read(*slot, [&, size = size_of(slot->type.dtype)](int64_t /*first*/, int64_t count, void* values) {
        if (file) file->write({static_cast<const std::byte*>(values), static_cast<size_t>(count * size)});
      });
    }
    if (file) file->commit();
  });
}

}  // namespace snug
