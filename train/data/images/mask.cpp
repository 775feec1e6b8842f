#include "snug/train/data/images/mask.h"

#include <unordered_map>

#include "snug/runtime/fail.h"

namespace snug::images {
namespace {

constexpr uint32_t kColourCode = 1 << 24;  // marks a code that is a colour, and no level or index

constexpr uint32_t pack_colour(uint32_t red, uint32_t green, uint32_t blue) { return red << 16 | green << 8 | blue; }

// As BMP and GIF store grey pictures.
bool is_grey_scale(const std::vector<Rgba>& palette) {
  for (uint32_t i = 0; i < 256; ++i) {
    if (i >= palette.size() || pack_colour(palette[i][0], palette[i][1], palette[i][2]) != pack_colour(i, i, i))
      return false;
  }
  return true;
}

// For each place of the result, before any reversal, the source's pixel under its centre.
std::vector<int64_t> nearest(const AxisView& axis) {
  std::vector<int64_t> sources(axis.count);
  for (int64_t i = 0; i < axis.count; ++i)
    sources[i] = static_cast<int64_t>(axis.first + (static_cast<double>(axis.offset + i) + 0.5) * axis.scale());
  return sources;
}

int64_t place(const AxisView& axis, int64_t i) { return axis.reversed ? axis.count - 1 - i : i; }

// Remembers the last code's label, as the next pixel nearly always has the same.
template <typename Find>
auto remembering(const Find& find) {
  return [find, last = UINT32_MAX, label = int64_t{0}](uint32_t code) mutable {
    if (code != last) label = find(last = code);
    return label;
  };
}

}  // namespace

Mask::Mask(const std::filesystem::path& path)
    : file_(InputFile::open(path)), stream_(file_), decoder_(open_decoder(stream_)) {}

DecodingMemory Mask::memory() const {
  DecodingMemory memory = decoder_->header().memory;
  memory.kept += 256_KiB + 16 * decoder_->header().size.width;
  return memory;
}

void Mask::read_codes(const std::function<void(int64_t, std::span<const uint32_t>)>& take) {
  const Decoder::Header& header = decoder_->header();
  std::vector<uint32_t> codes(header.size.width);
  int64_t y = 0;
  decoder_->decode_whole([&](const uint8_t* row) {
    if (y == 0) indexed_ = !header.palette.empty() && !is_grey_scale(header.palette);
    const int step = header.samples_per_pixel();
    const int spare_bits = std::max(0, header.bits - 8);
    if (step == 1 && spare_bits == 0) {
      std::copy_n(row, codes.size(), codes.begin());
      return take(y++, codes);
    }
    for (int64_t x = 0; x < header.size.width; ++x) {
      codes[x] = header.sample(row, x * step);
      if (step < 3) continue;
      const uint32_t green = header.sample(row, x * step + 1);
      const uint32_t blue = header.sample(row, x * step + 2);
      if (spare_bits == 0 || green != codes[x] || blue != codes[x])
        codes[x] = kColourCode | pack_colour(codes[x] >> spare_bits, green >> spare_bits, blue >> spare_bits);
    }
    take(y++, codes);
  });
}

Shade Mask::shade_of(uint32_t code) const {
  const Decoder::Header& header = decoder_->header();
  if (code & kColourCode) return {Shade::Kind::colour, 0, code - kColourCode};
  const auto number = static_cast<uint16_t>(code);
  if (header.palette.empty()) {
    const uint32_t level = code >> std::max(0, header.bits - 8);
    return {header.bits > 8 ? Shade::Kind::wide_level : Shade::Kind::level, number, pack_colour(level, level, level)};
  }
  const Rgba& entry = header.palette[code];
  return {indexed_ || code > UINT8_MAX ? Shade::Kind::index : Shade::Kind::level, number,
          pack_colour(entry[0], entry[1], entry[2])};
}

MaskContents Mask::survey() {
  std::unordered_map<uint32_t, MaskContents::Area> areas;
  std::vector<uint32_t> above(decoder_->header().size.width, UINT32_MAX);
  int64_t colours = 0;
  read_codes([&](int64_t /*y*/, std::span<const uint32_t> codes) {
    for (size_t start = 0, end = 0; start < codes.size(); start = end) {
      const uint32_t code = codes[start];
      MaskContents::Area& area = areas[code];
      if (area.pixels == 0 && (code & kColourCode) && ++colours > kMostColours) {
        reject("the mask '{}' has more than {} colours, so it is a photo, or was smoothed or saved as a JPEG",
               file_.name(), kMostColours);
      }
      for (end = start + 1; end < codes.size() && codes[end] == code; ++end) area.inner += above[end] == code;
      area.pixels += static_cast<int64_t>(end - start);
    }
    std::ranges::copy(codes, above.begin());
  });
  MaskContents contents{{}, decoder_->header().lossy, decoder_->header().arbitrary_indices};
  for (const auto& [code, area] : areas) contents.areas[shade_of(code)] = area;
  return contents;
}

void Mask::read_labels(const LabelOf& label_of, const std::function<void(int64_t, std::span<const int64_t>)>& take) {
  auto label = remembering([&](uint32_t code) { return label_of(shade_of(code)); });
  std::vector<int64_t> labels(decoder_->header().size.width);
  read_codes([&](int64_t y, std::span<const uint32_t> codes) {
    for (size_t x = 0; x < codes.size(); ++x) labels[x] = label(codes[x]);
    take(y, labels);
  });
}

void Mask::draw(const View& view, const LabelOf& label_of, int64_t width, std::span<int64_t> labels) {
  auto label = remembering([&](uint32_t code) { return label_of(shade_of(code)); });
  const std::vector<int64_t> rows = nearest(view.rows);
  const std::vector<int64_t> columns = nearest(view.columns);
  const int64_t row_step = view.transposed ? 1 : width;
  const int64_t column_step = view.transposed ? width : 1;
  int64_t done = 0;
  read_codes([&](int64_t y, std::span<const uint32_t> codes) {
    for (; done < view.rows.count && rows[done] == y; ++done) {
      int64_t* line = &labels[place(view.rows, done) * row_step];
      for (int64_t i = 0; i < view.columns.count; ++i)
        line[place(view.columns, i) * column_step] = label(codes[columns[i]]);
    }
  });
}

}  // namespace snug::images
