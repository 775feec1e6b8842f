#include "snug/train/data/row_set.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace snug {

uint64_t RowSet::key_in(const SafetensorsFile& file, const SafetensorsFile::Entry& entry, int64_t row) {
  constexpr int64_t kStretches = 16;
  constexpr int64_t kMostValues = 128 * kStretches;
  const int64_t count = element_count(entry.shape) / entry.shape[0];
  const int64_t stretches = count > kMostValues ? kStretches : 1;
  const int64_t length = std::min(count, kMostValues) / stretches;
  std::array<float, kMostValues> values;
  for (int64_t i = 0; i < stretches; ++i)
    file.read(entry, row * count + i * (count / stretches), length, &values[i * length], DType::f32);
  return crc32_z(0, reinterpret_cast<const Bytef*>(values.data()), stretches * length * sizeof(float));
}

HeldOut RowSet::hold_out_rows(int64_t classes, const std::function<int64_t(int64_t)>& label_of, const ValSplit& split,
                              const std::string& source) const {
  const ImageOptions options{.val_split = split.share, .seed = split.seed, .split_cuts = split.cuts};
  check_options(options);
  std::vector<uint64_t> keys(size());
  for (int64_t i = 0; i < size(); ++i) keys[i] = row_key(i);
  // Equal rows are told apart by their order, in the bits above the checksum's.
  std::vector<int64_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(keys[i], i); });
  for (int64_t i = 1; i < size(); ++i) {
    const uint64_t before = keys[order[i - 1]];
    if (keys[order[i]] == static_cast<uint32_t>(before)) keys[order[i]] = before + (uint64_t{1} << 32);
  }
  return hold_out(
      size(), classes, label_of, [&](int64_t i) { return std::to_string(keys[i]); }, options, source);
}

}  // namespace snug
