#pragma once

#include <functional>

#include "snug/train/data/images/byte_stream.h"
#include "snug/train/data/images/decoding_memory.h"
#include "snug/train/data/resize.h"

namespace snug::images {

using Rgba = std::array<uint8_t, 4>;

/// An image file whose header has been read. Whatever is wrong with the file is an InputError that names it.
class Decoder {
 public:
  /// A pixel of a row is an index into the palette if there is one, and else its channels and then any alpha.
  struct Header {
    Size2 size;
    int channels = 3;  // 1 or 3
    bool alpha = false;
    bool premultiplied = false;
    int bits = 8;               // of a sample; more than 8 are given in a uint16_t
    std::vector<Rgba> palette;  // has an entry for any index
    /// What its samples are, if they have no level that stands for white. Only a mask can be of these.
    std::string unscaled;
    bool lossy = false;
    bool arbitrary_indices = false;  // programs that write the format renumber the palette as they like
    int orientation = 1;             // EXIF's
    int most_reduction = 1;          // it can divide both sides by any power of two up to this
    DecodingMemory memory;

    int samples_per_pixel() const { return palette.empty() ? channels + (alpha ? 1 : 0) : 1; }
    int pixel_bytes() const { return samples_per_pixel() * (bits > 8 ? 2 : 1); }
    int sample(const uint8_t* row, int64_t i) const {
      return bits > 8 ? reinterpret_cast<const uint16_t*>(row)[i] : row[i];
    }
  };
  /// Gets a row from the region's left edge on, and may overwrite it.
  using TakeRow = std::function<void(uint8_t* row)>;

  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// The palette is known for certain only once rows arrive.
  const Header& header() const { return header_; }
  /// If not, it may be cut off, which only decoding tells.
  virtual bool ends_well() const { return true; }
  /// Gives the rows of a region of the reduced picture, from the top. It may be called once.
  virtual void decode(int reduction, Region region, const TakeRow& take) = 0;
  void decode_whole(const TakeRow& take) { decode(1, {0, header_.size.height, 0, header_.size.width}, take); }

 protected:
  Header header_;
};

/// For whichever format the contents are in. Of several frames or pages, it is for the first.
std::unique_ptr<Decoder> open_decoder(ByteStream& stream);
/// Whether a file is meant as a picture, by its extension or else by its first bytes. It need not be one that decodes.
bool is_picture(const std::filesystem::path& path);

std::unique_ptr<Decoder> open_jpeg(ByteStream& stream);
std::unique_ptr<Decoder> open_png(ByteStream& stream);
std::unique_ptr<Decoder> open_webp(ByteStream& stream);
std::unique_ptr<Decoder> open_tiff(ByteStream& stream);
std::unique_ptr<Decoder> open_bmp(ByteStream& stream);
std::unique_ptr<Decoder> open_gif(ByteStream& stream);

/// Refuses a size past the limits. A decoder asks before it takes memory for that size.
void check_size(const InputFile& file, Size2 size);

/// The orientation in EXIF data, with or without the "Exif" that starts it in a JPEG; 1 if it has none or is damaged.
int exif_orientation(std::span<const uint8_t> exif);

/// The palette that the levels of fewer than 8 bits stand for, so that a mask keeps its numbers.
std::vector<Rgba> grey_palette(int bits);

}  // namespace snug::images
