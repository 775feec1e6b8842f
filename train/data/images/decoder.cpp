#include "snug/train/data/images/decoder.h"

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/data/class_names.h"

namespace snug::images {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  std::string_view start;  // '?' is any byte
  std::unique_ptr<Decoder> (*open)(ByteStream&) = nullptr;
};

constexpr Format kFormats[] = {
    {"JPEG", "\xFF\xD8\xFF", open_jpeg},
    {"PNG", "\x89PNG", open_png},
    {"BMP", "BM?????????????\0\0\0"sv, open_bmp},
    {"GIF", "GIF8?a", open_gif},
    {"WebP", "RIFF????WEBP", open_webp},
    {"camera raw", "II*\0????CR\2"sv},
    {"TIFF", "II*\0"sv, open_tiff},
    {"TIFF", "MM\0*"sv, open_tiff},
    {"TIFF", "II+\0"sv, open_tiff},
    {"TIFF", "MM\0+"sv, open_tiff},
    {"AVIF", "????ftypavi"},
    {"HEIC", "????ftyphe"},
    {"HEIC", "????ftypmif1"},
    {"camera raw", "????ftypcrx"},
    {"JPEG 2000", "\0\0\0\x0CjP"sv},
    {"JPEG XL", "\0\0\0\x0CJXL"sv},
    {"JPEG XL", "\xFF\x0A"},
    {"Photoshop", "8BPS\0"sv},
    {"PGM", "P5\n"},
    {"PPM", "P6\n"},
};

constexpr std::string_view kExtensions[] = {".jpg", ".jpeg", ".jpe",  ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif",
                                            ".tif", ".tiff", ".heic", ".heif", ".jp2", ".jxl", ".pbm", ".pgm",  ".ppm"};

const Format* find_format(ByteStream& stream) {
  const std::span<const uint8_t> bytes = stream.peek();
  const auto matches = [](char wanted, uint8_t byte) { return wanted == '?' || static_cast<uint8_t>(wanted) == byte; };
  for (const Format& format : kFormats) {
    if (std::ranges::mismatch(format.start, bytes, matches).in1 == format.start.end()) return &format;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Decoder> open_decoder(ByteStream& stream) {
  const std::string& name = stream.file().name();
  if (stream.peek().empty()) reject("'{}' is empty", name);
  const Format* format = find_format(stream);
  if (!format) reject("'{}' is not a JPEG, PNG, WebP, TIFF, BMP or GIF image", name);
  if (!format->open) reject("'{}' is in the {} format; convert it to JPEG or PNG", name, format->name);
  return format->open(stream);
}

bool is_picture(const std::filesystem::path& path) {
  if (std::ranges::count(kExtensions, loose_name(path.extension().string())) > 0) return true;
  try {
    const InputFile file = InputFile::open(path);
    ByteStream stream(file);
    return find_format(stream) != nullptr;
  } catch (const InputError&) {
    return false;
  }
}

void check_size(const InputFile& file, Size2 size) {
  if (is_image_size(size.height, size.width)) return;
  reject("'{}' claims {}x{} pixels, but an image may have from 1 to {}, and {} on a side", file.name(), size.width,
         size.height, kMostPixels, kMostImageSide);
}

std::vector<Rgba> grey_palette(int bits) {
  std::vector<Rgba> palette;
  for (int white = (1 << bits) - 1, number = 0; number <= white; ++number) {
    const auto level = static_cast<uint8_t>((255 * number + white / 2) / white);
    palette.push_back({level, level, level, 255});
  }
  return palette;
}

}  // namespace snug::images
