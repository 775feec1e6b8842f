#include "snug/train/data/images/decoder.h"

namespace snug::images {

int exif_orientation(std::span<const uint8_t> tiff) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  const auto number = [&](size_t offset, size_t bytes) {
    size_t value = 0;
    if (offset + bytes > tiff.size()) return value;
    for (size_t i = 0; i < bytes; ++i) value = value << 8 | tiff[offset + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const size_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

}  // namespace snug::images
