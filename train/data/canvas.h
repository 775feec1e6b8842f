#pragma once

#include "snug/train/data/dataset.h"

namespace snug {

/// Where a picture goes: planes of bytes, or of floats that are normalised.
class Canvas {
 public:
  /// The sample's "inputs". Throws InputError if they cannot take a picture of so many channels.
  Canvas(const Sample& sample, int picture_channels);
  explicit Canvas(Array& array, const NormalizeOptions& normalization = {})
      : shape_(array.shape), size_(shape_[1], shape_[2]), normalization_(normalization), floats_(array.values.data()) {}

  /// Three planes of bytes.
  Canvas(Size2 size, uint8_t* bytes) : shape_{3, size.height, size.width}, size_(size), bytes_(bytes) {}

  Size2 size() const { return size_; }
  /// The part of this size at the top left.
  Canvas corner(Size2 size) const;
  /// Writes one row or column from planes of levels between 0 and 255: one of grey, or red, green and blue.
  void write_line(int64_t index, bool column, std::span<float> planes) const;
  /// Fills the whole planes with the mean colour.
  void clear() const;

 private:
  Shape shape_;
  Size2 size_;
  NormalizeOptions normalization_;
  float* floats_ = nullptr;
  uint8_t* bytes_ = nullptr;
};

/// Throws InputError for an input beside "inputs" and "labels", which a data set of labelled pictures would leave
/// empty.
void expect_pictures_and_labels(const std::vector<Field>& fields);

}  // namespace snug
