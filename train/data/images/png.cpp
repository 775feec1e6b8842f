#include <png.h>

#include <bit>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/pages.h"

namespace snug::images {
namespace {

void refuse_png(png_structp png, const char* text) {
  reject("cannot decode the PNG file '{}': {}", static_cast<ByteStream*>(png_get_error_ptr(png))->file().name(), text);
}

void read_png_bytes(png_structp png, uint8_t* target, size_t count) {
  ByteStream& stream = *static_cast<ByteStream*>(png_get_io_ptr(png));
  if (stream.read({target, count}) < count) reject("'{}' is cut off", stream.file().name());
}

// Errors leave libpng's callbacks as exceptions.
class PngDecoder final : public Decoder {
 public:
  // It delegates so that the destructor runs if the header is damaged.
  explicit PngDecoder(ByteStream& stream) : PngDecoder() {
    stream_ = &stream;
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, &stream, refuse_png, [](png_structp, const char*) {});
    info_ = png_create_info_struct(png_);
    if (!info_) fail("cannot start libpng");
    png_set_read_fn(png_, &stream, read_png_bytes);
    // Text and profiles can unpack to any size. Of all that is optional, only transparency and EXIF are read.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<const uint8_t*>("eXIf"), 1);
    // At its own limits libpng would say only that the header is invalid.
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png_, info_);
    header_.size = {png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    check_size(stream.file(), header_.size);
    choose_samples();

    uint8_t* exif = nullptr;
    uint32_t exif_bytes = 0;
    if (png_get_eXIf_1(png_, info_, &exif_bytes, &exif)) header_.orientation = exif_orientation({exif, exif_bytes});
    const auto row_bytes = static_cast<Bytes>(png_get_rowbytes(png_, info_));
    header_.memory = {4 * Bytes{exif_bytes} + 8 * row_bytes, passes_ > 1 ? row_bytes * header_.size.height : 0};
  }
  ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  bool ends_well() const override { return stream_->ends_with("IEND\xAE\x42\x60\x82"); }

  // It reads below the region too, so that damage shows whatever the crop.
  void decode(int /*reduction*/, Region region, const TakeRow& take) override {
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    // Each pass of an interlaced file adds pixels to every row.
    const Pages all_rows = passes_ > 1 ? make_pages(header_.size.height * row_bytes) : nullptr;
    std::vector<uint8_t> one_row(row_bytes);
    for (int pass = 1; pass <= passes_; ++pass) {
      for (int64_t y = 0; y < header_.size.height; ++y) {
        const bool wanted = y >= region.top && y < region.bottom;
        uint8_t* row = all_rows ? all_rows.get() + y * row_bytes : one_row.data();
        png_read_row(png_, wanted ? row : nullptr, nullptr);
        if (wanted && pass == passes_) take(row + region.left * header_.pixel_bytes());
      }
    }
  }

 private:
  PngDecoder() = default;

  void choose_samples() {
    const int type = png_get_color_type(png_, info_);
    const int depth = png_get_bit_depth(png_, info_);
    uint8_t* alphas = nullptr;
    int alpha_count = 0;
    png_color_16* clear = nullptr;
    const bool keyed = png_get_tRNS(png_, info_, &alphas, &alpha_count, &clear) != 0;
    if (type == PNG_COLOR_TYPE_PALETTE) {
      png_color* colours = nullptr;
      int count = 0;
      png_get_PLTE(png_, info_, &colours, &count);
      header_.palette.assign(256, {0, 0, 0, 255});
      for (int i = 0; i < count; ++i)
        header_.palette[i] = {colours[i].red, colours[i].green, colours[i].blue,
                              i < alpha_count ? alphas[i] : Rgba::value_type{255}};
    } else if (depth < 8) {
      header_.palette = grey_palette(depth);
      if (keyed && clear->gray < header_.palette.size()) header_.palette[clear->gray][3] = 0;
    } else if (keyed) {
      png_set_tRNS_to_alpha(png_);
    }
    png_set_packing(png_);
    if (std::endian::native == std::endian::little) png_set_swap(png_);
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    header_.channels = type & PNG_COLOR_MASK_COLOR ? 3 : 1;
    header_.alpha = png_get_channels(png_, info_) % 2 == 0;
    header_.bits = std::max(8, depth);
  }

  ByteStream* stream_ = nullptr;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  int passes_ = 1;
};

}  // namespace

std::unique_ptr<Decoder> open_png(ByteStream& stream) { return std::make_unique<PngDecoder>(stream); }

}  // namespace snug::images
