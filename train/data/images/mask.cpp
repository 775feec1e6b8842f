#include "snug/train/data/images/mask.h"

#include "snug/runtime/fail.h"

namespace snug::images {
namespace {

ByteStream& expect_png(ByteStream& stream) {
  const std::span<const uint8_t> start = stream.peek();
  if (png_sig_cmp(start.data(), 0, start.size()) != 0)
    reject("the mask '{}' is not a PNG file; save it as a palette or grey PNG", stream.file().name());
  return stream;
}

// For each place of the result, before any reversal, the source's pixel under its centre.
std::vector<int64_t> nearest(const AxisView& axis) {
  std::vector<int64_t> sources(axis.count);
  for (int64_t i = 0; i < axis.count; ++i)
    sources[i] = static_cast<int64_t>(axis.first + (static_cast<double>(axis.offset + i) + 0.5) * axis.scale());
  return sources;
}

int64_t place(const AxisView& axis, int64_t i) { return axis.reversed ? axis.count - 1 - i : i; }

}  // namespace

Mask::Mask(const std::filesystem::path& path, const Frame& picture)
    : file_(InputFile::open(path)), stream_(file_), reader_(expect_png(stream_)) {
  png_set_packing(reader_.png);
  const Decoder::Header header = reader_.start();
  frame_ = {header.size, header.orientation};
  // One that was painted over the stored pixels turns with them.
  if (frame_.orientation == 1 && frame_.stored == picture.stored) frame_ = picture;
  if (frame_.upright() != picture.upright()) {
    reject("the mask '{}' is {}x{} pixels, but its image is {}x{}", file_.name(), frame_.upright().width,
           frame_.upright().height, picture.upright().width, picture.upright().height);
  }
  working_bytes_ = header.working_bytes + header.size.width * Bytes{sizeof(int32_t)};
}

void Mask::read_rows(const std::function<void(int64_t, std::span<const int32_t>)>& take) {
  const int64_t channels = png_get_channels(reader_.png, reader_.info);
  const bool wide = png_get_bit_depth(reader_.png, reader_.info) == 16;
  std::vector<int32_t> classes(frame_.stored.width);
  reader_.read_rows(0, frame_.stored.height, [&](int64_t y, const uint8_t* row) {
    const auto level = [&](int64_t i) -> int32_t { return wide ? row[2 * i] << 8 | row[2 * i + 1] : row[i]; };
    for (int64_t x = 0; x < frame_.stored.width; ++x) {
      const int64_t at = x * channels;
      if (channels >= 3 && (level(at) != level(at + 1) || level(at) != level(at + 2))) {
        reject("the mask '{}' holds colours, such as ({}, {}, {}), not class numbers; save it as a palette or grey PNG",
               file_.name(), level(at), level(at + 1), level(at + 2));
      }
      classes[x] = level(at) == UINT8_MAX || level(at) == UINT16_MAX ? kIgnored : level(at);
    }
    take(y, classes);
  });
}

std::vector<int64_t> Mask::count() {
  std::vector<int64_t> counts;
  read_rows([&](int64_t /*y*/, std::span<const int32_t> classes) {
    for (const int32_t number : classes) {
      if (number >= std::ssize(counts)) counts.resize(number + 1);
      if (number != kIgnored) ++counts[number];
    }
  });
  return counts;
}

void Mask::draw(const Field& field, std::span<int64_t> labels, Transform transform, uint64_t key) {
  const Size2 size{field.sample_shape[0], field.sample_shape[1]};
  const View view = choose_view(frame_, size, transform, key);
  if (view.size() != size) std::ranges::fill(labels, field.ignored_label);
  const std::vector<int64_t> rows = nearest(view.rows);
  const std::vector<int64_t> columns = nearest(view.columns);
  const int64_t row_step = view.transposed ? 1 : size.width;
  const int64_t column_step = view.transposed ? size.width : 1;
  int64_t done = 0;
  read_rows([&](int64_t y, std::span<const int32_t> classes) {
    for (; done < view.rows.count && rows[done] == y; ++done) {
      int64_t* line = &labels[place(view.rows, done) * row_step];
      for (int64_t i = 0; i < view.columns.count; ++i) {
        const int32_t number = classes[columns[i]];
        line[place(view.columns, i) * column_step] = number == kIgnored ? field.ignored_label : number;
      }
    }
  });
}

}  // namespace snug::images
