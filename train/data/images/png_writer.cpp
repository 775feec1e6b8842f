#include "snug/train/data/images/png_writer.h"

#include <png.h>

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/files/input_file.h"

namespace snug::images {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMakersMark = "Software\0snug"sv;

}  // namespace

Colour colour_of_class(int64_t label) {
  Colour colour{};
  for (int bit = 7; bit >= 0; --bit) {
    for (uint8_t& level : colour) {
      level |= (label & 1) << bit;
      label >>= 1;
    }
  }
  return colour;
}

// It delegates so that the destructor runs if a write fails. Errors leave libpng's callbacks as exceptions.
PngWriter::PngWriter(const std::filesystem::path& path, Size2 size, Kind kind) : PngWriter(path) {
  const auto complain = [](png_structp, const char* text) { fail("cannot write a PNG file: {}", text); };
  png_ = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, complain, [](png_structp, const char*) {});
  info_ = png_create_info_struct(png_);
  if (!info_) fail("cannot start libpng");
  const auto write = [](png_structp png, uint8_t* bytes, size_t count) {
    static_cast<AtomicFile*>(png_get_io_ptr(png))->write(std::as_bytes(std::span(bytes, count)));
  };
  png_set_write_fn(png_, &file_, write, [](png_structp) {});
  png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_set_compression_level(png_, 3);
  const int type = kind == Kind::colours   ? PNG_COLOR_TYPE_RGB
                   : kind == Kind::classes ? PNG_COLOR_TYPE_PALETTE
                                           : PNG_COLOR_TYPE_GRAY;
  png_set_IHDR(png_, info_, size.width, size.height, kind == Kind::wide_classes ? 16 : 8, type, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  if (kind == Kind::classes) {
    std::array<png_color, PNG_MAX_PALETTE_LENGTH> palette{};
    for (int label = 0; label < PNG_MAX_PALETTE_LENGTH; ++label) {
      const Colour colour = colour_of_class(label);
      palette[label] = {colour[0], colour[1], colour[2]};
    }
    png_set_PLTE(png_, info_, palette.data(), PNG_MAX_PALETTE_LENGTH);
  }
  png_write_info(png_, info_);
  png_write_chunk(png_, reinterpret_cast<const uint8_t*>("tEXt"), reinterpret_cast<const uint8_t*>(kMakersMark.data()),
                  kMakersMark.size());
  rows_left_ = size.height;
}

bool PngWriter::wrote(const std::filesystem::path& path) {
  const InputFile file = InputFile::open(path);
  std::string start(std::min(file.size(), 1_KiB), 0);  // the mark follows the palette
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start.find(kMakersMark) != std::string::npos;
}

PngWriter::~PngWriter() { png_destroy_write_struct(&png_, &info_); }

void PngWriter::add_row(std::span<const uint8_t> row) {
  png_write_row(png_, row.data());
  if (--rows_left_ > 0) return;
  png_write_end(png_, info_);
  file_.commit();
}

}  // namespace snug::images
