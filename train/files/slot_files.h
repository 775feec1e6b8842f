#pragma once

#include <optional>

#include "snug/train/files/safetensors.h"
#include "snug/train/loop/slot_io.h"

// Slots to and from safetensors files, through a small buffer.
namespace snug {

/// Slots by their names in a file.
using NamedSlots = std::vector<std::pair<std::string, const Slot*>>;

/// How a file's tensors differ from slots.
struct Mismatch {
  NamedSlots different;  // in shape or kind
  NamedSlots missing;
  std::vector<std::string> unexpected;

  Mismatch(const SafetensorsFile& file, const NamedSlots& slots);
  /// "; missing: a, b and 3 more" and so on, or nothing.
  std::string describe(const SafetensorsFile& file) const;
};

/// "a, b, c, d and 3 more"
std::string list_some(const std::vector<std::string>& names);

/// Passes over the slots that the file lacks.
void read_slots(const SafetensorsFile& file, const NamedSlots& slots, const SlotIo& io);

/// Earlier values of slots, each under the prefix and the slot's name. The file is held open, so they outlast its
/// being replaced or deleted. Only rank 0 has the file.
struct StoredSlots {
  std::optional<SafetensorsFile> file;
  std::string prefix;
};

/// Slots to write: as they are now, or else as they were stored.
struct SlotGroup {
  NamedSlots slots;
  const StoredSlots* stored = nullptr;
  /// Changes a slot's floats from `first` on, on their way to the file.
  std::function<void(const Slot&, int64_t first, std::span<float> values)> adjust;
};

/// Rank 0 writes, and the others lend their shards. A failure leaves an earlier file whole, and so does a value that is
/// not finite, which is an Error.
void write_slots(const std::filesystem::path& path, const std::vector<SlotGroup>& groups, const Metadata& metadata,
                 const SlotIo& io);
/// The size of that file.
Bytes file_bytes(const std::vector<SlotGroup>& groups, const Metadata& metadata);

}  // namespace snug
