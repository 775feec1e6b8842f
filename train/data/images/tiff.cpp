#include <cmath>
#include <cstring>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/pages.h"
#include "snug/train/data/images/tiff_file.h"

namespace snug::images {
namespace {

template <typename T>
double number_at(const uint8_t* samples, int64_t i) {
  T value;
  std::memcpy(&value, samples + i * sizeof(T), sizeof(T));
  return static_cast<double>(value);
}

// Samples of any other width than a byte's multiple are packed from the highest bit on.
int unpack(const uint8_t* samples, int64_t i, int bits) {
  int value = 0;
  for (int64_t bit = i * bits; bit < (i + 1) * bits; ++bit)
    value = value << 1 | (samples[bit / 8] >> (7 - bit % 8) & 1);
  return value;
}

// Grey, palettes and RGB are read as they are stored, a strip or a row of tiles at a time, so that every bit and index
// is kept. libtiff converts the other kinds, such as CMYK, to 8 bits of RGB.
class TiffDecoder final : public Decoder {
 public:
  explicit TiffDecoder(const InputFile& file) : name_(file.name()), tiff_(file) {
    header_.size = {tiff_.field<uint32_t>(TIFFTAG_IMAGELENGTH), tiff_.field<uint32_t>(TIFFTAG_IMAGEWIDTH)};
    check_size(file, header_.size);
    // Most cameras' raw files are TIFFs whose first picture is a thumbnail.
    if (tiff_.field<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE)
      reject("'{}' is in a camera raw format, or starts with a thumbnail; convert it to JPEG or PNG", name_);
    header_.orientation = std::clamp<int>(tiff_.field<uint16_t>(TIFFTAG_ORIENTATION), 1, 8);
    const auto compression = tiff_.field<uint16_t>(TIFFTAG_COMPRESSION);
    if (!TIFFIsCODECConfigured(compression)) reject("'{}' is a TIFF of the unknown compression {}", name_, compression);
    header_.lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG;
    if (photometric_ == PHOTOMETRIC_YCBCR && compression == COMPRESSION_JPEG && !planar_) {
      TIFFSetField(tiff_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      photometric_ = PHOTOMETRIC_RGB;
    }

    block_ = tiled_ ? Size2{tiff_.field<uint32_t>(TIFFTAG_TILELENGTH), tiff_.field<uint32_t>(TIFFTAG_TILEWIDTH)}
                    : Size2{std::min<int64_t>(header_.size.height, tiff_.field<uint32_t>(TIFFTAG_ROWSPERSTRIP)),
                            header_.size.width};
    check_size(file, block_);
    if (samples_ > 4 + (as_stored() ? 0 : 1) || stored_bits_ > 64)
      reject("'{}' has {} channels of {} bits, so it is not grey, RGB or CMYK", name_, samples_, stored_bits_);
    block_bytes_ = tiled_ ? TIFFTileSize(tiff_.get()) : TIFFStripSize(tiff_.get());
    tiff_.check(block_bytes_ > 0);
    as_stored() ? describe_samples() : describe_conversion();

    // libtiff holds a block as it is compressed, and some of its codecs the block's pixels too.
    header_.memory.add_block(std::min(file.size(), 2 * block_bytes_));
    if (compression != COMPRESSION_NONE && compression != COMPRESSION_LZW) header_.memory.add_block(2 * block_bytes_);
    header_.memory.add_block(16 * ceil_div(header_.size.height, block_.height) * samples_ *
                             ceil_div(header_.size.width, block_.width));
  }

  // It reads outside the region too, so that damage shows whatever the crop.
  void decode(int /*reduction*/, Region region, const TakeRow& take) override {
    const int64_t height = as_stored() ? block_.height : header_.size.height;
    const Pages band = make_pages(band_bytes(height));
    const Pages block = make_pages(block_bytes_);
    for (int64_t top = 0; top < header_.size.height; top += height) {
      as_stored() ? read_band(top, block.get(), band.get()) : convert(band.get());
      for (int64_t y = std::max(top, region.top); y < std::min(top + height, region.bottom); ++y)
        take(band.get() + band_bytes(y - top) + region.left * header_.pixel_bytes());
    }
  }

 private:
  bool as_stored() const { return photometric_ <= PHOTOMETRIC_PALETTE; }
  Bytes band_bytes(int64_t rows) const { return rows * header_.size.width * header_.pixel_bytes(); }

  void describe_samples() {
    header_.channels = photometric_ == PHOTOMETRIC_RGB ? 3 : 1;
    if (samples_ < header_.channels || samples_ > header_.channels + 1)
      reject("'{}' has {} channels, so it is not grey, RGB or CMYK", name_, samples_);
    uint16_t extras = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    header_.alpha = samples_ > header_.channels && extras > 0 && kinds[0] != EXTRASAMPLE_UNSPECIFIED;
    header_.premultiplied = header_.alpha && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    header_.bits = stored_bits_;

    const bool floats = format_ == SAMPLEFORMAT_IEEEFP;
    if (floats || format_ == SAMPLEFORMAT_INT || stored_bits_ > 16) {
      header_.unscaled = fmt::format("{}-bit {}", stored_bits_,
                                     floats                        ? "floats"
                                     : format_ == SAMPLEFORMAT_INT ? "signed integers"
                                                                   : "integers");
      header_.bits = 16;
      if (stored_bits_ != 32 && stored_bits_ != 64 && (floats || (stored_bits_ != 8 && stored_bits_ != 16)))
        reject("'{}' holds {}; save it with 8 or 16 bits and no sign", name_, header_.unscaled);
    } else if (photometric_ == PHOTOMETRIC_PALETTE) {
      read_palette();
    } else if (stored_bits_ < 8 && samples_ == 1) {
      header_.palette = grey_palette(stored_bits_);
    }
    header_.memory.returned += band_bytes(block_.height) + block_bytes_;
  }

  void read_palette() {
    const uint16_t* red = nullptr;
    const uint16_t* green = nullptr;
    const uint16_t* blue = nullptr;
    tiff_.check(TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &red, &green, &blue));
    header_.channels = 3;
    const auto level = [](uint16_t wide) { return static_cast<uint8_t>(wide >> 8); };
    for (int i = 0; i < 1 << stored_bits_; ++i)
      header_.palette.push_back({level(red[i]), level(green[i]), level(blue[i]), 255});
  }

  void describe_conversion() {
    std::array<char, 1024> reason{};
    if (!TIFFRGBAImageOK(tiff_.get(), reason.data()))
      reject("cannot decode the TIFF file '{}': {}", name_, reason.data());
    header_.alpha = header_.premultiplied = true;
    header_.memory.returned += band_bytes(header_.size.height);
    header_.memory.add_block(block_bytes_ * (planar_ ? 4 : 1));
  }

  // Asking for the file's own orientation leaves the rows as they are stored.
  void convert(uint8_t* pixels) const {
    tiff_.check(TIFFReadRGBAImageOriented(tiff_.get(), header_.size.width, header_.size.height,
                                          reinterpret_cast<uint32_t*>(pixels), header_.orientation, 1));
  }

  void read_band(int64_t top, uint8_t* block, uint8_t* band) const {
    TIFF* tiff = tiff_.get();
    const int wanted = header_.samples_per_pixel();
    const int together = planar_ ? 1 : samples_;
    const int64_t rows = std::min(block_.height, header_.size.height - top);
    const Bytes row_bytes = ceil_div(block_.width * together * stored_bits_, 8);
    for (int plane = 0; plane < (planar_ ? wanted : 1); ++plane) {
      for (int64_t left = 0; left < header_.size.width; left += block_.width) {
        const Bytes got =
            tiled_ ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), block, block_bytes_)
                   : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), block, block_bytes_);
        tiff_.check(got >= rows * row_bytes);
        const int64_t width = std::min(block_.width, header_.size.width - left);
        for (int64_t y = 0; y < rows; ++y)
          copy_row(block + y * row_bytes, width, plane, band + band_bytes(y) + left * header_.pixel_bytes());
      }
    }
  }

  void copy_row(const uint8_t* stored, int64_t width, int plane, uint8_t* row) const {
    const int wanted = header_.samples_per_pixel();
    const int together = planar_ ? 1 : samples_;
    const bool inverted = photometric_ == PHOTOMETRIC_MINISWHITE && header_.unscaled.empty();
    if (together == wanted && !inverted && header_.unscaled.empty() && stored_bits_ % 8 == 0) {
      std::memcpy(row, stored, width * header_.pixel_bytes());
      return;
    }
    for (int64_t x = 0; x < width; ++x) {
      for (int channel = 0; channel < std::min(together, wanted); ++channel) {
        int value = sample(stored, x * together + channel);
        if (inverted && plane + channel == 0) value = (1 << stored_bits_) - 1 - value;
        const int64_t place = x * wanted + plane + channel;
        if (header_.bits > 8) {
          reinterpret_cast<uint16_t*>(row)[place] = value;
        } else {
          row[place] = value;
        }
      }
    }
  }

  int sample(const uint8_t* stored, int64_t i) const {
    if (!header_.unscaled.empty()) return class_number(stored, i);
    if (stored_bits_ == 16) return static_cast<int>(number_at<uint16_t>(stored, i));
    return stored_bits_ == 8 ? stored[i] : unpack(stored, i, stored_bits_);
  }

  // A negative one becomes the ignored number.
  int class_number(const uint8_t* stored, int64_t i) const {
    const bool floats = format_ == SAMPLEFORMAT_IEEEFP;
    const double number = stored_bits_ == 8    ? number_at<int8_t>(stored, i)
                          : stored_bits_ == 16 ? number_at<int16_t>(stored, i)
                          : stored_bits_ == 32 ? (floats ? number_at<float>(stored, i) : number_at<int32_t>(stored, i))
                          : floats             ? number_at<double>(stored, i)
                                               : number_at<int64_t>(stored, i);
    if (number != std::floor(number) || number > UINT16_MAX)
      reject("'{}' holds {}, which is not a class number from 0 to {}", name_, number, UINT16_MAX);
    return number < 0 ? UINT16_MAX : static_cast<int>(number);
  }

  const std::string& name_;
  TiffFile tiff_;
  int photometric_ = tiff_.field<uint16_t>(TIFFTAG_PHOTOMETRIC);
  int samples_ = tiff_.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  int stored_bits_ = tiff_.field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
  int format_ = tiff_.field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  bool planar_ = tiff_.field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  bool tiled_ = TIFFIsTiled(tiff_.get());
  Size2 block_;  // a tile or a strip
  Bytes block_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_tiff(ByteStream& stream) { return std::make_unique<TiffDecoder>(stream.file()); }

}  // namespace snug::images
