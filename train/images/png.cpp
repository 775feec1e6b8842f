#include <png.h>

#include "snug/runtime/fail.h"
#include "snug/train/images/decoder.h"
#include "snug/train/images/pages.h"

namespace snug::images {
namespace {

// Errors leave libpng's callbacks as exceptions.
struct PngReader {
  explicit PngReader(ByteStream& stream)
      : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, &stream, refuse, [](png_structp, const char*) {})),
        info(png_create_info_struct(png)) {
    if (!info) fail("cannot start libpng");
    png_set_read_fn(png, &stream, read);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  static void refuse(png_structp png, const char* text) {
    reject("cannot decode the PNG file '{}': {}", static_cast<ByteStream*>(png_get_error_ptr(png))->file().name(),
           text);
  }
  static void read(png_structp png, uint8_t* target, size_t count) {
    ByteStream& stream = *static_cast<ByteStream*>(png_get_io_ptr(png));
    if (stream.read({target, count}) < count) reject("'{}' is cut off", stream.file().name());
  }

  png_structp png;
  png_infop info;
};

class PngDecoder final : private PngReader, public Decoder {
 public:
  explicit PngDecoder(ByteStream& stream) : PngReader(stream) {
    // Text and profiles can unpack to any size. Of all that is optional, only transparency and EXIF are read.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<const uint8_t*>("eXIf"), 1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_scale_16(png);
    passes_ = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    header_.size = {png_get_image_height(png, info), png_get_image_width(png, info)};
    header_.channels = png_get_channels(png, info) < 3 ? 1 : 3;
    uint8_t* exif = nullptr;
    uint32_t exif_bytes = 0;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif)) header_.orientation = exif_orientation({exif, exif_bytes});
    row_bytes_ = static_cast<Bytes>(png_get_rowbytes(png, info));
    header_.working_bytes = 2 * Bytes{exif_bytes} + row_bytes_ * (8 + (passes_ > 1 ? header_.size.height : 0));
  }

  // It reads below the region too, so that damage shows whatever the crop.
  void decode(int /*reduction*/, Resizer& resizer) override {
    const Region region = resizer.region();
    const int stored_channels = png_get_channels(png, info);
    // Each pass of an interlaced file adds pixels to every row.
    const Pages all_rows = passes_ > 1 ? make_pages(header_.size.height * row_bytes_) : nullptr;
    std::vector<uint8_t> one_row(row_bytes_);
    for (int pass = 1; pass <= passes_; ++pass) {
      for (int64_t y = 0; y < header_.size.height; ++y) {
        const bool wanted = y >= region.top && y < region.bottom;
        uint8_t* row = all_rows ? all_rows.get() + y * row_bytes_ : one_row.data();
        png_read_row(png, wanted ? row : nullptr, nullptr);
        if (!wanted || pass < passes_) continue;
        uint8_t* pixels = row + region.left * stored_channels;
        if (stored_channels > header_.channels) flatten_alpha(pixels, region.right - region.left, header_.channels);
        resizer.add_row(pixels);
      }
    }
  }

 private:
  int passes_;
  Bytes row_bytes_;
};

}  // namespace

std::unique_ptr<Decoder> open_png(ByteStream& stream) { return std::make_unique<PngDecoder>(stream); }

}  // namespace snug::images
