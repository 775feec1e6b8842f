#include <libexif/exif-data.h>

#include "snug/train/data/images/decoder.h"

namespace snug::images {

int exif_orientation(std::span<const uint8_t> exif) {
  // libexif wants the name, and searches whatever lacks it for a JPEG's markers.
  std::vector<uint8_t> named{'E', 'x', 'i', 'f', 0, 0};
  if (exif.size() > named.size() && exif[0] == 'E') exif = exif.subspan(named.size());
  named.insert(named.end(), exif.begin(), exif.end());
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), named.data(), named.size());

  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (!entry || entry->size < 2) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  const bool wide = entry->format == EXIF_FORMAT_LONG && entry->size >= 4;
  const ExifLong value = wide ? exif_get_long(entry->data, order) : exif_get_short(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

}  // namespace snug::images
