#pragma once

#include "snug/train/data/images/byte_stream.h"
#include "snug/train/data/resize.h"

namespace snug::images {

/// An image file whose header has been read. Whatever is wrong with the file is an InputError that names it.
class Decoder {
 public:
  struct Header {
    Size2 size;
    int channels = 3;        // of the rows that it gives: 1 or 3
    int orientation = 1;     // EXIF's
    int most_reduction = 1;  // it can divide both sides by any power of two up to this
    Bytes working_bytes = 0;
  };

  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  const Header& header() const { return header_; }
  /// Gives the resizer its region of the reduced picture. It may be called once.
  virtual void decode(int reduction, Resizer& resizer) = 0;

 protected:
  Header header_;
};

std::unique_ptr<Decoder> open_jpeg(ByteStream& stream);
std::unique_ptr<Decoder> open_png(ByteStream& stream);
/// BMP, or the first frame of a GIF.
std::unique_ptr<Decoder> open_bitmap(ByteStream& stream);

/// Refuses a size past the limits. A decoder asks before it takes memory for that size.
void check_size(const InputFile& file, Size2 size);

/// The orientation in EXIF data, which starts with a TIFF header; 1 if it has none or is damaged.
int exif_orientation(std::span<const uint8_t> tiff);

/// Lays pixels that end in an alpha byte over white, and packs them in place.
inline void flatten_alpha(uint8_t* pixels, int64_t count, int channels) {
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t* pixel = pixels + i * (channels + 1);
    const int alpha = pixel[channels];
    for (int c = 0; c < channels; ++c) pixels[i * channels + c] = 255 - ((255 - pixel[c]) * alpha + 127) / 255;
  }
}

}  // namespace snug::images
