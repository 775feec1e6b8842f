#pragma once

#include "snug/train/data/images/png_reader.h"
#include "snug/train/data/images/view.h"

namespace snug::images {

/// A PNG file of class numbers, which can be read once. Whatever is wrong with it is an InputError that names it.
class Mask {
 public:
  /// `picture` is the frame of the image that it belongs to.
  Mask(const std::filesystem::path& path, const Frame& picture);

  Bytes working_bytes() const { return working_bytes_; }
  /// The pixels of each class, up to the highest that it holds.
  std::vector<int64_t> count();
  /// Gives each label the nearest pixel of the view that the same transform and key give the picture.
  void draw(const Field& field, std::span<int64_t> labels, Transform transform, uint64_t key);

 private:
  static constexpr int32_t kIgnored = -1;

  void read_rows(const std::function<void(int64_t y, std::span<const int32_t> classes)>& take);

  InputFile file_;
  ByteStream stream_;
  PngReader reader_;
  Frame frame_;
  Bytes working_bytes_ = 0;
};

}  // namespace snug::images
