#include "snug/train/data/images/pages.h"

#define STBI_MALLOC snug::images::map_pages
#define STBI_FREE snug::images::unmap_pages
#define STBI_REALLOC_SIZED(pointer, old_size, size) ((void)(old_size), nullptr)  // only animations need it
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_STDIO
#include <stb/stb_image.h>

#include <algorithm>
#include <cstring>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/decoder.h"

namespace snug::images {
namespace {

class BitmapDecoder final : public Decoder {
 public:
  explicit BitmapDecoder(ByteStream& stream) : stream_(stream) {
    int width = 0;
    int height = 0;
    std::array<uint8_t, 30> start{};
    stream.read(start);
    stream.rewind();
    check(stbi_info_from_callbacks(&kCallbacks, this, &width, &height, nullptr) != 0);
    header_.size = {std::abs(int64_t{height}), width};  // a BMP's height is negative if it starts at the top
    check_size(stream.file(), header_.size);
    // stb would fill the whole picture before it is seen that the file is short.
    ran_out_ = stream.file().size() < examine(start);
    check(true);
    // stb decodes a whole picture at once, and for a GIF also holds the background and a mask.
    header_.working_bytes = 9 * header_.size.height * header_.size.width;
  }

  void decode(int /*reduction*/, Resizer& resizer) override {
    int width = 0;
    int height = 0;
    stream_.rewind();
    const std::vector<uint8_t> head = read_with_full_palette();
    head_ = head;
    const Pages picture(stbi_load_from_callbacks(&kCallbacks, this, &width, &height, nullptr, 4));
    check(picture && header_.size == Size2{height, width});
    const Region region = resizer.region();
    for (int64_t y = region.top; y < region.bottom; ++y) {
      uint8_t* pixels = picture.get() + 4 * (y * width + region.left);
      flatten_alpha(pixels, region.right - region.left, 3);
      resizer.add_row(pixels);
    }
  }

 private:
  static BitmapDecoder& of(void* self) { return *static_cast<BitmapDecoder*>(self); }
  static int read(void* self, char* target, int wanted) {
    if (std::span<const uint8_t>& head = of(self).head_; !head.empty()) {
      const size_t count = std::min<size_t>(wanted, head.size());
      std::memcpy(target, head.data(), count);
      head = head.subspan(count);
      return static_cast<int>(count);
    }
    const size_t count = of(self).stream_.read({reinterpret_cast<uint8_t*>(target), static_cast<size_t>(wanted)});
    if (count == 0) of(self).ran_out_ = true;  // stb would go on with zeros
    return static_cast<int>(count);
  }
  static void skip(void* self, int count) { of(self).stream_.skip(count); }
  static int at_end(void* self) { return of(self).stream_.peek().empty(); }
  static constexpr stbi_io_callbacks kCallbacks{read, skip, at_end};

  // For a colour that a short palette lacks, stb would paint with whatever its stack holds. Viewers show black.
  std::vector<uint8_t> read_with_full_palette() {
    constexpr int kColourBytes = 4;
    if (palette_bytes_ < kColourBytes || palette_bytes_ >= 256 * kColourBytes) return {};
    std::vector<uint8_t> head(palette_start_ + 256 * kColourBytes);
    stream_.read(std::span(head).first(palette_start_ + palette_bytes_));
    head[10] = head.size() % 256;  // where the pixels start
    head[11] = head.size() / 256;
    return head;
  }

  // Checks the header, and returns the least bytes that the file can have.
  Bytes examine(std::span<const uint8_t> start) {
    const int64_t pixels = header_.size.height * header_.size.width;
    constexpr int64_t kMostPixelsPerGifByte = 4096;  // a code of 12 bits stands for fewer
    if (start[0] == 'G') return pixels / kMostPixelsPerGifByte;

    constexpr int kOs2HeaderBytes = 12;
    const bool os2 = start[14] == kOs2HeaderBytes;
    const int bits = start[os2 ? 24 : 28];
    // stb 2.27 takes any other depth for 32 bits, and leaves the last four colours of an OS/2 palette unset.
    const bool palette = bits == 1 || bits == 4 || bits == 8;
    check(palette ? !os2 : bits == 16 || bits == 24 || bits == 32);
    // If the pixels are said to start before the palette, stb reads none and paints with its stack's contents.
    constexpr int kFileHeaderBytes = 14;
    const int pixels_start = start[10] | start[11] << 8 | start[12] << 16;
    palette_start_ = kFileHeaderBytes + start[14];
    check(pixels_start >= palette_start_ && start[13] == 0);
    if (palette) palette_bytes_ = pixels_start - palette_start_;
    return pixels * bits / 8;
  }

  void check(bool succeeded) const {
    if (ran_out_) reject("'{}' is cut off", stream_.file().name());
    if (!succeeded)
      reject("cannot decode '{}': it is damaged, or a compressed or rare kind of BMP", stream_.file().name());
  }

  ByteStream& stream_;
  bool ran_out_ = false;
  int palette_start_ = 0;
  int palette_bytes_ = 0;
  std::span<const uint8_t> head_;  // while decoding, what stb reads before the rest of the stream
};

}  // namespace

std::unique_ptr<Decoder> open_bitmap(ByteStream& stream) { return std::make_unique<BitmapDecoder>(stream); }

}  // namespace snug::images
