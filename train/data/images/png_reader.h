#pragma once

#include <png.h>

#include <functional>

#include "snug/train/data/images/decoder.h"

namespace snug::images {

/// A PNG file, read as far as its pixels. Errors leave libpng's callbacks as exceptions.
class PngReader {
 public:
  explicit PngReader(ByteStream& stream);
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  /// Once libpng's transforms are set.
  Decoder::Header start();
  /// Reads every row, and hands over those from `top` up to `bottom`.
  void read_rows(int64_t top, int64_t bottom, const std::function<void(int64_t y, uint8_t* row)>& take);

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  PngReader() = default;

  int passes_ = 1;
};

}  // namespace snug::images
