#pragma once

#include <array>

#include "snug/train/data/canvas.h"

namespace snug::images {

/// Along one axis: a stretch of the source is resized, and a run of the result is kept.
struct AxisView {
  double first = 0;
  double length = 0;
  int64_t resized = 0;
  int64_t offset = 0;
  int64_t count = 0;
  bool reversed = false;

  static AxisView of(int64_t first, int64_t length, int64_t count) {
    return {static_cast<double>(first), static_cast<double>(length), count, 0, count};
  }
  /// Source pixels for each one of the result.
  double scale() const { return length / static_cast<double>(resized); }
};

/// How a canvas shows a picture.
struct View {
  AxisView rows;
  AxisView columns;
  bool transposed = false;  // the picture's rows are the canvas's columns

  /// How much of the canvas it covers, from the top left.
  Size2 size() const { return transposed ? Size2{columns.count, rows.count} : Size2{rows.count, columns.count}; }

  static View whole(Size2 picture, Size2 canvas) {
    return {AxisView::of(0, picture.height, canvas.height), AxisView::of(0, picture.width, canvas.width)};
  }
};

/// A part of a picture. The bottom and the right lie just outside.
struct Region {
  int64_t top, bottom, left, right;
};

/// Resizes as torchvision does: bilinear, and antialiased where it shrinks. It takes rows as they are decoded, and
/// holds only a few.
class Resizer {
 public:
  /// A pixel is `channels` bytes: 1 for grey, or 3. With `whole_levels` it rounds after each direction, as PIL does. A
  /// trained network can tell: on smooth pictures its logits move by whole units.
  Resizer(const View& view, int channels, const Canvas& canvas, bool whole_levels);

  /// The pixels that it needs.
  Region region() const { return {rows_.begin, rows_.end, columns_.begin, columns_.end}; }
  /// Takes the region's next row. The canvas is complete after the last.
  void add_row(const uint8_t* pixels);
  /// The same for levels from 0 to 255 that may have fractions. From the first that does, nothing is rounded.
  void add_row(std::span<const float> levels);

  /// The most that it allocates for any view of such a picture, apart from a few of the canvas's rows.
  static Bytes working_bytes(Size2 picture) { return 64 * picture.width + 16 * picture.height; }

 private:
  // A triangle filter's weights. Each output has `width` of them from its `first` input; those from `last` on are 0.
  struct Taps {
    explicit Taps(const AxisView& axis);
    float weight(int64_t output, int64_t input) const { return weights[output * width + input - first[output]]; }

    int64_t begin = 0, end = 0, width = 0;
    std::vector<int64_t> first, last;
    std::vector<float> weights;
  };

  void add_wide_row();
  void shrink();
  void enlarge();
  void resize_across(std::vector<float>& planes);
  void round(std::vector<float>& levels) const;
  void write_line(std::vector<float>& line);

  View view_;
  int channels_;
  const Canvas& canvas_;
  Taps rows_, columns_;
  bool whole_levels_;
  int64_t input_ = rows_.begin;
  int64_t output_ = 0;
  std::vector<float> wide_;  // a row as wide as the region
  // Rows as wide as the canvas, in planes.
  std::vector<float> above_, below_;
  std::array<std::vector<float>, 3> lines_;
};

}  // namespace snug::images
