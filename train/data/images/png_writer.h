#pragma once

#include <array>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/ir/shape.h"

struct png_struct_def;
struct png_info_def;

namespace snug::images {

using Colour = std::array<uint8_t, 3>;

/// Pascal VOC's, in which class 0 is black.
Colour colour_of_class(int64_t label);

/// Writes a PNG file a row at a time. It takes its place only after the last.
class PngWriter {
 public:
  enum class Kind : uint8_t {
    colours,       // three bytes
    classes,       // a byte, which indexes `colour_of_class`
    wide_classes,  // 16 bits of grey, the high byte first
  };

  PngWriter(const std::filesystem::path& path, Size2 size, Kind kind);
  PngWriter(const PngWriter&) = delete;
  PngWriter& operator=(const PngWriter&) = delete;
  ~PngWriter();

  void add_row(std::span<const uint8_t> row);

  /// Whether the file is one of this class's.
  static bool wrote(const std::filesystem::path& path);

 private:
  explicit PngWriter(const std::filesystem::path& path) : file_(path) {}

  AtomicFile file_;
  png_struct_def* png_ = nullptr;
  png_info_def* info_ = nullptr;
  int64_t rows_left_ = 0;
};

}  // namespace snug::images
