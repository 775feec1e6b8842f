#include "snug/train/data/images/picture.h"

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/file_list.h"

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
    {"BMP", "BM?????????????\0\0\0"sv, open_bitmap},
    {"GIF", "GIF8?a", open_bitmap},
    {"WebP", "RIFF????WEBP"},
    {"AVIF", "????ftypavi"},
    {"HEIC", "????ftyphe"},
    {"HEIC", "????ftypmif1"},
    {"camera raw", "????ftypcrx"},
    {"TIFF or camera raw", "II*\0"sv},
    {"TIFF or camera raw", "MM\0*"sv},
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

std::unique_ptr<Decoder> open_decoder(ByteStream& stream) {
  const std::string& name = stream.file().name();
  if (stream.peek().empty()) reject("'{}' is empty", name);
  const Format* format = find_format(stream);
  if (!format) reject("'{}' is not a JPEG, PNG, BMP or GIF image", name);
  if (!format->open) reject("'{}' is in the {} format; convert it to JPEG or PNG", name, format->name);
  return format->open(stream);
}

}  // namespace

void check_size(const InputFile& file, Size2 size) {
  if (is_image_size(size.height, size.width)) return;
  reject("'{}' claims {}x{} pixels, but an image may have from 1 to {}, and {} on a side", file.name(), size.width,
         size.height, kMostPixels, kMostImageSide);
}

bool is_picture(const std::filesystem::path& path) {
  if (std::ranges::count(kExtensions, lower_case(path.extension().string())) > 0) return true;
  try {
    const InputFile file = InputFile::open(path);
    ByteStream stream(file);
    return find_format(stream) != nullptr;
  } catch (const InputError&) {
    return false;
  }
}

Frame draw_picture(const InputFile& file, const Canvas& canvas, Transform transform, uint64_t key) {
  ByteStream stream(file);
  const std::unique_ptr<Decoder> decoder = open_decoder(stream);
  const Decoder::Header& header = decoder->header();
  const Frame frame{header.size, header.orientation};
  View view = choose_view(frame, canvas.size(), transform, key);
  // A decoder reduces by averaging squares. That barely shows if the proper filter still has a factor of 2 to do.
  int reduction = 1;
  while (reduction < header.most_reduction && std::min(view.rows.scale(), view.columns.scale()) >= 4) {
    reduction *= 2;
    for (AxisView* axis : {&view.rows, &view.columns}) {
      axis->first /= 2;
      axis->length /= 2;
    }
  }
  if (view.size() != canvas.size()) canvas.clear();
  const Canvas covered = canvas.corner(view.size());
  Resizer resizer(view, header.channels, covered, true);
  decoder->decode(reduction, resizer);
  return frame;
}

PictureInfo inspect_picture(const InputFile& file) {
  // The stream, the library's tables, a few rows of the canvas, and the thread's stack and heap.
  constexpr Bytes kFixed = 1_MiB;
  ByteStream stream(file);
  const Decoder::Header header = open_decoder(stream)->header();
  return {{header.size, header.orientation}, kFixed + header.working_bytes + Resizer::working_bytes(header.size)};
}

}  // namespace snug::images

namespace snug {

Array prepare_image(std::span<const std::byte> encoded, Size2 size, Resize resize) {
  if (!is_image_size(size.height, size.width)) reject("an image cannot be resized to {}x{}", size.height, size.width);
  Array array{{3, size.height, size.width}, std::vector<float>(3 * size.height * size.width)};
  images::draw_picture(InputFile::in_memory("the image in memory", encoded), Canvas(array), {.resize = resize}, 0);
  return array;
}

}  // namespace snug
