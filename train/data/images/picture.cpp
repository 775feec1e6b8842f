#include "snug/train/data/images/picture.h"

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/data/images/decoder.h"

namespace snug::images {
namespace {

std::unique_ptr<Decoder> open_picture(ByteStream& stream) {
  std::unique_ptr<Decoder> decoder = open_decoder(stream);
  if (const std::string& samples = decoder->header().unscaled; !samples.empty()) {
    reject("'{}' holds {}, which do not say what is black and what is white; save it with 8 or 16 bits and no sign",
           stream.file().name(), samples);
  }
  return decoder;
}

// Gives a decoder's rows to a resizer as a viewer shows them: through the palette, and over white.
class Painter {
 public:
  Painter(const Decoder::Header& header, Resizer& resizer)
      : header_(header), resizer_(resizer), width_(resizer.region().right - resizer.region().left) {}

  void add_row(uint8_t* row) {
    if (!header_.palette.empty()) return add_indices(row);
    if (header_.bits != 8) return add_levels(row);
    for (int64_t x = 0; header_.alpha && x < width_; ++x)
      flatten(row + x * (header_.channels + 1), header_.channels, row + x * header_.channels);
    resizer_.add_row(row);
  }

 private:
  // `pixel` has its alpha at `alpha_at`, and may overlap the target.
  void flatten(const uint8_t* pixel, int alpha_at, uint8_t* target) const {
    const int alpha = pixel[alpha_at];
    for (int c = 0; c < header_.channels; ++c) {
      target[c] =
          header_.premultiplied ? std::min(255, pixel[c] + 255 - alpha) : 255 - ((255 - pixel[c]) * alpha + 127) / 255;
    }
  }

  void add_indices(const uint8_t* row) {
    bytes_.resize(width_ * header_.channels);
    for (int64_t x = 0; x < width_; ++x)
      flatten(header_.palette[header_.sample(row, x)].data(), 3, &bytes_[x * header_.channels]);
    resizer_.add_row(bytes_.data());
  }

  void add_levels(const uint8_t* row) {
    const auto white = static_cast<float>((1 << header_.bits) - 1);
    const int step = header_.samples_per_pixel();
    const auto level = [&](int64_t i) { return static_cast<float>(255 * header_.sample(row, i)) / white; };
    levels_.resize(width_ * header_.channels);
    for (int64_t x = 0; x < width_; ++x) {
      const float alpha = header_.alpha ? level(x * step + header_.channels) / 255 : 1;
      for (int c = 0; c < header_.channels; ++c) {
        const float own = level(x * step + c) * (header_.premultiplied ? 1 : alpha);
        levels_[x * header_.channels + c] = std::min(255.0F, own + 255 * (1 - alpha));
      }
    }
    resizer_.add_row(levels_);
  }

  const Decoder::Header& header_;
  Resizer& resizer_;
  int64_t width_;
  std::vector<uint8_t> bytes_;
  std::vector<float> levels_;
};

}  // namespace

Frame draw_picture(const InputFile& file, const Canvas& canvas, Transform transform, uint64_t key) {
  ByteStream stream(file);
  const std::unique_ptr<Decoder> decoder = open_picture(stream);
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
  Painter painter(header, resizer);
  decoder->decode(reduction, resizer.region(), [&](uint8_t* row) { painter.add_row(row); });
  return frame;
}

PictureInfo inspect_picture(const InputFile& file) {
  // The stream, the library's tables, a few rows of the canvas, and the thread's stack and heap.
  constexpr Bytes kFixed = 1_MiB;
  ByteStream stream(file);
  const std::unique_ptr<Decoder> decoder = open_picture(stream);
  const Decoder::Header& header = decoder->header();
  PictureInfo info{{header.size, header.orientation}, header.memory, header.palette.empty() ? header.bits : 8};
  info.memory.kept += kFixed + Resizer::working_bytes(header.size) + 12 * header.size.width;
  // No budget is known yet, so a file that is held whole waits for its turn.
  if (!decoder->ends_well() && header.memory.returned < kFixed) {
    const Size2 reduced{ceil_div(header.size.height, header.most_reduction), 1};
    decoder->decode(header.most_reduction, {reduced.height - 1, reduced.height, 0, 1}, [](uint8_t* /*row*/) {});
  }
  return info;
}

bool is_lost_in_bytes(const InputFile& file) {
  ByteStream stream(file);
  const std::unique_ptr<Decoder> decoder = open_picture(stream);
  const Decoder::Header& header = decoder->header();
  const int white = (1 << header.bits) - 1;
  int brightest = 0;
  bool fine = false;
  decoder->decode_whole([&](const uint8_t* row) {
    for (int64_t x = 0; x < header.size.width; ++x) {
      for (int c = 0; c < header.channels; ++c) {
        const int level = header.sample(row, x * header.samples_per_pixel() + c);
        brightest = std::max(brightest, level);
        fine |= 255 * level % white != 0;
      }
    }
  });
  return fine && brightest <= white / 4;
}

}  // namespace snug::images

namespace snug {

Array prepare_image(std::span<const std::byte> encoded, Size2 size, Resize resize,
                    const NormalizeOptions& normalization) {
  if (!is_image_size(size.height, size.width)) reject("an image cannot be resized to {}x{}", size.height, size.width);
  Array array{{3, size.height, size.width}, std::vector<float>(3 * size.height * size.width)};
  images::draw_picture(InputFile::in_memory("the image in memory", encoded), Canvas(array, normalization),
                       {.resize = resize}, 0);
  return array;
}

}  // namespace snug
