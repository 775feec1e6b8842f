#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/png_reader.h"

namespace snug::images {
namespace {

class PngDecoder final : private PngReader, public Decoder {
 public:
  explicit PngDecoder(ByteStream& stream) : PngReader(stream) {
    png_set_expand(png);
    png_set_scale_16(png);
    header_ = start();
  }

  // It reads below the region too, so that damage shows whatever the crop.
  void decode(int /*reduction*/, Resizer& resizer) override {
    const Region region = resizer.region();
    const int stored_channels = png_get_channels(png, info);
    read_rows(region.top, region.bottom, [&](int64_t /*y*/, uint8_t* row) {
      uint8_t* pixels = row + region.left * stored_channels;
      if (stored_channels > header_.channels) flatten_alpha(pixels, region.right - region.left, header_.channels);
      resizer.add_row(pixels);
    });
  }
};

}  // namespace

std::unique_ptr<Decoder> open_png(ByteStream& stream) { return std::make_unique<PngDecoder>(stream); }

}  // namespace snug::images
