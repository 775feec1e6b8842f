#include "snug/train/files/slot_files.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"

namespace snug {
namespace {

struct FileTensor {
  std::string name;
  const Slot* slot;
  const SlotGroup* group;
};

// The widest type first keeps every tensor aligned.
std::vector<FileTensor> in_file_order(const std::vector<SlotGroup>& groups) {
  std::vector<FileTensor> tensors;
  for (const SlotGroup& group : groups) {
    for (const auto& [name, slot] : group.slots) tensors.push_back({name, slot, &group});
  }
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const FileTensor& tensor) { return size_of(tensor.slot->type.dtype); });
  return tensors;
}

std::string header_of(const std::vector<FileTensor>& tensors, const Metadata& metadata) {
  std::vector<std::pair<std::string, TensorType>> types;
  types.reserve(tensors.size());
  for (const FileTensor& tensor : tensors) types.emplace_back(tensor.name, tensor.slot->type);
  return safetensors_header(types, metadata);
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

void read_stored(const StoredSlots& stored, const Slot& slot, const SlotIo::Chunk& use) {
  constexpr int64_t kChunk = 1 << 16;
  if (!stored.file) return;
  const SafetensorsFile::Entry& entry = stored.file->entries().at(stored.prefix + slot.name);
  const int64_t elements = slot.type.elements();
  std::vector<int64_t> values(std::min(kChunk, elements));
  for (int64_t first = 0; first < elements; first += kChunk) {
    const int64_t count = std::min(kChunk, elements - first);
    stored.file->read(entry, first, count, values.data(), slot.type.host_dtype());
    use(first, count, values.data());
  }
}

}  // namespace

Mismatch::Mismatch(const SafetensorsFile& file, const NamedSlots& slots) {
  std::set<std::string> known;
  for (const auto& [name, slot] : slots) {
    known.insert(name);
    const size_t prefix = name.ends_with(slot->name) ? name.size() - slot->name.size() : 0;
    for (const std::string& tied : slot->other_names) known.insert(name.substr(0, prefix) + tied);
    const auto entry = file.entries().find(name);
    const bool counter = slot->type.host_dtype() == DType::i64;
    if (entry == file.entries().end()) {
      // Batch norm's counters change no result, and many files leave them out or reshape them.
      if (!counter || slot->role != Role::statistic) missing.emplace_back(name, slot);
    } else if (counter ? element_count(entry->second.shape) != 1
                       : entry->second.shape != slot->type.shape || entry->second.is_float() != slot->type.is_float()) {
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

void write_slots(const std::filesystem::path& path, const std::vector<SlotGroup>& groups, const Metadata& metadata,
                 const SlotIo& io) {
  const std::vector<FileTensor> tensors = in_file_order(groups);
  io.peers.together("saving", [&] {
    std::optional<AtomicFile> file;
    const std::string header = header_of(tensors, metadata);
    if (io.peers.leads()) file.emplace(path).write(std::as_bytes(std::span(header)));
    for (const FileTensor& tensor : tensors) {
      const TensorType& type = tensor.slot->type;
      const StoredSlots* stored = tensor.group->stored;
      std::vector<uint16_t> halves;
      const auto write = [&](int64_t first, int64_t count, void* values) {
        if (!file) return;
        const std::span floats(static_cast<float*>(values), type.is_float() ? count : 0);
        if (tensor.group->adjust) tensor.group->adjust(*tensor.slot, first, floats);
        if (!all_finite(floats)) fail("training has diverged: '{}' is not finite, so it is not saved", tensor.name);
        if (is_half(type.dtype)) {
          halves.resize(count);
          cpu::convert(values, DType::f32, halves.data(), type.dtype, count);
          values = halves.data();
        }
        file->write({static_cast<const std::byte*>(values), static_cast<size_t>(count * size_of(type.dtype))});
      };
      if (stored && file) read_stored(*stored, *tensor.slot, write);
      if (!stored && (file || SlotIo::is_scattered(*tensor.slot))) io.read(*tensor.slot, write);
    }
    if (file) file->commit();
  });
}

Bytes file_bytes(const std::vector<SlotGroup>& groups, const Metadata& metadata) {
  const std::vector<FileTensor> tensors = in_file_order(groups);
  Bytes bytes = std::ssize(header_of(tensors, metadata));
  for (const FileTensor& tensor : tensors) bytes += tensor.slot->type.bytes();
  return bytes;
}

}  // namespace snug
