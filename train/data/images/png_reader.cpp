#include "snug/train/data/images/png_reader.h"

#include "snug/runtime/fail.h"
#include "snug/train/data/images/pages.h"

namespace snug::images {
namespace {

void refuse(png_structp png, const char* text) {
  reject("cannot decode the PNG file '{}': {}", static_cast<ByteStream*>(png_get_error_ptr(png))->file().name(), text);
}

void read(png_structp png, uint8_t* target, size_t count) {
  ByteStream& stream = *static_cast<ByteStream*>(png_get_io_ptr(png));
  if (stream.read({target, count}) < count) reject("'{}' is cut off", stream.file().name());
}

}  // namespace

// It delegates so that the destructor runs if the header is damaged.
PngReader::PngReader(ByteStream& stream) : PngReader() {
  png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &stream, refuse, [](png_structp, const char*) {});
  info = png_create_info_struct(png);
  if (!info) fail("cannot start libpng");
  png_set_read_fn(png, &stream, read);
  // Text and profiles can unpack to any size. Of all that is optional, only transparency and EXIF are read.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<const uint8_t*>("eXIf"), 1);
  // At its own limits libpng would say only that the header is invalid.
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_read_info(png, info);
  check_size(stream.file(), {png_get_image_height(png, info), png_get_image_width(png, info)});
}

Decoder::Header PngReader::start() {
  passes_ = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  Decoder::Header header{.size = {png_get_image_height(png, info), png_get_image_width(png, info)},
                         .channels = png_get_channels(png, info) < 3 ? 1 : 3};
  uint8_t* exif = nullptr;
  uint32_t exif_bytes = 0;
  if (png_get_eXIf_1(png, info, &exif_bytes, &exif)) header.orientation = exif_orientation({exif, exif_bytes});
  const auto row_bytes = static_cast<Bytes>(png_get_rowbytes(png, info));
  header.working_bytes = 2 * Bytes{exif_bytes} + row_bytes * (8 + (passes_ > 1 ? header.size.height : 0));
  return header;
}

void PngReader::read_rows(int64_t top, int64_t bottom, const std::function<void(int64_t, uint8_t*)>& take) {
  const int64_t height = png_get_image_height(png, info);
  const size_t row_bytes = png_get_rowbytes(png, info);
  // Each pass of an interlaced file adds pixels to every row.
  const Pages all_rows = passes_ > 1 ? make_pages(height * row_bytes) : nullptr;
  std::vector<uint8_t> one_row(row_bytes);
  for (int pass = 1; pass <= passes_; ++pass) {
    for (int64_t y = 0; y < height; ++y) {
      const bool wanted = y >= top && y < bottom;
      uint8_t* row = all_rows ? all_rows.get() + y * row_bytes : one_row.data();
      png_read_row(png, wanted ? row : nullptr, nullptr);
      if (wanted && pass == passes_) take(y, row);
    }
  }
}

}  // namespace snug::images
