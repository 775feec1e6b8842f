#include <magick/api.h>

#include <bit>
#include <cstring>
#include <future>

#include "snug/runtime/fail.h"
#include "snug/runtime/shared_library.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/pages.h"

namespace snug::images {
namespace {

// GraphicsMagick brings some forty libraries along, so only a process that meets a BMP loads it.
const SharedLibrary& magick() {
  // On a thread of its own, because it sets its caller's number of OpenMP threads.
  static const SharedLibrary started =
      std::async(std::launch::async, [] {
        const SharedLibrary library(SNUG_MAGICK_LIBRARY);
        library.find<decltype(InitializeMagickEx)>("InitializeMagickEx")(nullptr, MAGICK_OPT_NO_SIGNAL_HANDER, nullptr);
        return library;
      }).get();
  return started;
}

#define MAGICK(function) magick().find<decltype(function)>(#function)

using ImagePointer = std::unique_ptr<Image, void (*)(Image*)>;

// The bits of red, green, blue and alpha. GraphicsMagick only shifts a narrow channel, which leaves white grey.
std::array<int, 4> channel_bits(const InputFile& file) {
  const auto word = [&](Bytes offset) {
    uint32_t value = 0;
    if (offset + 4 <= file.size()) file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  };
  constexpr uint32_t kBitFields = 3;
  const uint32_t header_bytes = word(14);
  if (header_bytes == 64) reject("'{}' is a BMP of OS/2 2.0; convert it to PNG", file.name());  // it would be garbled
  if (header_bytes < 40) return {8, 8, 8, 8};
  if (word(30) != kBitFields) return (word(28) & 0xFFFF) == 16 ? std::array{5, 5, 5, 8} : std::array{8, 8, 8, 8};
  const auto bits = [&](Bytes offset) { return word(offset) == 0 ? 8 : std::min(8, std::popcount(word(offset))); };
  return {bits(54), bits(58), bits(62), header_bytes >= 56 ? bits(66) : 8};
}

class BmpDecoder final : public Decoder {
 public:
  explicit BmpDecoder(const InputFile& file) : file_(file), bits_(channel_bits(file)) {
    const ImagePointer image = read(true);
    header_.size = {static_cast<int64_t>(image->rows), static_cast<int64_t>(image->columns)};
    check_size(file, header_.size);
    header_.alpha = true;

    // The library holds the file's rows unpacked, and its own pixels and indices.
    constexpr Bytes kLibraryBytes = 10_MiB;
    const int64_t pixels = header_.size.height * header_.size.width;
    header_.memory = {4 * header_.size.width, kLibraryBytes + file.size()};
    header_.memory.add_block(std::max(file.size(), pixels));
    header_.memory.add_block(pixels * Bytes{sizeof(PixelPacket) + sizeof(IndexPacket)});
  }

  void decode(int /*reduction*/, Region region, const TakeRow& take) override {
    const ImagePointer image = read(false);
    if (image->rows != static_cast<size_t>(header_.size.height) ||
        image->columns != static_cast<size_t>(header_.size.width))
      refuse("its pixels are not of the size that its header gives");
    const bool has_alpha = image->matte && shows_anything(*image);
    const auto colour = [&](const PixelPacket& pixel) -> Rgba {
      return {level(pixel.red, 0), level(pixel.green, 1), level(pixel.blue, 2),
              has_alpha ? level(MaxRGB - pixel.opacity, 3) : uint8_t{255}};
    };
    const bool indexed = image->storage_class == PseudoClass && image->colors <= 256 && !has_alpha;
    if (indexed) {
      header_.palette.assign(256, {0, 0, 0, 255});
      std::transform(image->colormap, image->colormap + image->colors, header_.palette.begin(), colour);
    }
    const auto indices = MAGICK(AccessImmutableIndexes);
    const int64_t width = region.right - region.left;
    std::vector<Rgba> row(width);
    for (int64_t y = region.top; y < region.bottom; ++y) {
      const PixelPacket* pixels = row_of(*image, y) + region.left;
      auto* samples = reinterpret_cast<uint8_t*>(row.data());
      if (indexed) {
        std::copy_n(indices(image.get()) + region.left, width, samples);
      } else {
        std::transform(pixels, pixels + width, row.begin(), colour);
      }
      take(samples);
    }
  }

 private:
  [[noreturn]] void refuse(const char* reason) const {
    reject("cannot decode the BMP file '{}', which is cut off, damaged or of a rare kind: {}", file_.name(),
           reason ? reason : "no reason is known");
  }

  uint8_t level(unsigned quantum, int channel) const {
    const unsigned white = (1U << bits_[channel]) - 1;
    if (white == UINT8_MAX) return quantum >> (QuantumDepth - 8);
    return (255 * (quantum >> (QuantumDepth - bits_[channel])) + white / 2) / white;
  }

  const PixelPacket* row_of(Image& image, int64_t y) const {
    const PixelPacket* pixels = acquire_(&image, 0, y, image.columns, 1, &image.exception);
    if (!pixels) refuse(image.exception.reason);
    return pixels;
  }

  // Most files of 32 bits leave the fourth byte 0, and do not mean it as alpha.
  bool shows_anything(Image& image) const {
    for (int64_t y = 0; y < header_.size.height; ++y) {
      const std::span pixels(row_of(image, y), image.columns);
      if (std::ranges::any_of(pixels, [](const PixelPacket& pixel) { return pixel.opacity != MaxRGB; })) return true;
    }
    return false;
  }

  ImagePointer read(bool header_only) const {
    const Pages contents = make_pages(file_.size());
    const Bytes needed = header_only ? std::min(4_KiB, file_.size()) : file_.size();
    file_.read(0, std::as_writable_bytes(std::span(contents.get(), needed)));
    const std::unique_ptr<ImageInfo, void (*)(ImageInfo*)> info(MAGICK(CloneImageInfo)(nullptr),
                                                                MAGICK(DestroyImageInfo));
    std::strcpy(info->magick, "BMP");
    info->ping = header_only;
    info->subrange = 1;
    ExceptionInfo error;
    MAGICK(GetExceptionInfo)(&error);
    const std::unique_ptr<ExceptionInfo, void (*)(ExceptionInfo*)> owner(&error, MAGICK(DestroyExceptionInfo));
    ImagePointer image(MAGICK(BlobToImage)(info.get(), contents.get(), file_.size(), &error), MAGICK(DestroyImageList));
    if (!image || error.severity >= ErrorException) refuse(error.reason);
    return image;
  }

  const InputFile& file_;
  std::array<int, 4> bits_;
  decltype(&AcquireImagePixels) acquire_ = MAGICK(AcquireImagePixels);
};

}  // namespace

std::unique_ptr<Decoder> open_bmp(ByteStream& stream) { return std::make_unique<BmpDecoder>(stream.file()); }

}  // namespace snug::images
