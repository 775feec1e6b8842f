#pragma once

#include <map>

#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/view.h"

namespace snug::images {

/// What a mask's pixel holds. Which class that stands for follows from all the masks together.
struct Shade {
  enum class Kind : uint8_t { level, wide_level, index, colour };

  Kind kind = Kind::level;
  uint16_t number = 0;  // the grey level, of 8 or 16 bits, or the index in a palette
  uint32_t colour = 0;  // as 0xRRGGBB

  auto operator<=>(const Shade&) const = default;
};

/// What one mask holds.
struct MaskContents {
  struct Area {
    int64_t pixels = 0;
    int64_t inner = 0;  // those like the one to the left and the one above
  };
  std::map<Shade, Area> areas;
  bool lossy = false;
  bool arbitrary_indices = false;
};

using LabelOf = std::function<int64_t(Shade)>;

/// An image file of classes, which can be read once. Whatever is wrong with it is an InputError that names it.
class Mask {
 public:
  static constexpr int64_t kMostColours = 1024;

  explicit Mask(const std::filesystem::path& path);

  Frame frame() const { return {decoder_->header().size, decoder_->header().orientation}; }
  DecodingMemory memory() const;

  MaskContents survey();
  /// Every row as it is stored.
  void read_labels(const LabelOf& label_of, const std::function<void(int64_t y, std::span<const int64_t>)>& take);
  /// Gives each label the nearest pixel of a view. Those that the view does not cover are left as they are.
  void draw(const View& view, const LabelOf& label_of, int64_t width, std::span<int64_t> labels);

 private:
  void read_codes(const std::function<void(int64_t y, std::span<const uint32_t> codes)>& take);
  Shade shade_of(uint32_t code) const;

  InputFile file_;
  ByteStream stream_;
  std::unique_ptr<Decoder> decoder_;
  bool indexed_ = false;
};

}  // namespace snug::images
