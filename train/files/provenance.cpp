#include "snug/train/files/provenance.h"

#include <algorithm>
#include <set>

#include "snug/runtime/error.h"
#include "snug/runtime/random.h"
#include "snug/train/data/row_set.h"
#include "snug/train/files/input_file.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

// A file that cannot be read is the loader's to report.
std::optional<uint32_t> checksum_of(const fs::path& path) try {
  return InputFile::open(path).checksum(1_MiB);
} catch (const InputError&) {
  return std::nullopt;
}

uint64_t key_of(const fs::path& path) { return random_key(0, path.filename().native()); }

constexpr int64_t kSampled = 64;

std::map<uint64_t, uint32_t> sample_rows(const RowSet& rows) {
  std::map<uint64_t, uint32_t> sample;
  for (int64_t i = 0; i < kSampled; ++i) sample[rows.row_key(i * rows.size() / kSampled)] = 0;
  return sample;
}

// Other data may well share a few rows, such as blank ones.
bool shares_rows(const std::map<uint64_t, uint32_t>& sample, const RowSet& rows) {
  std::set<uint64_t> found;
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (const uint64_t key = rows.row_key(i); sample.contains(key)) found.insert(key);
    if (4 * found.size() > sample.size()) return true;
  }
  return false;
}

// The files with the least keys are a random sample that does not depend on their order.
std::map<uint64_t, uint32_t> sample_files(const Dataset& data) {
  std::map<uint64_t, fs::path> least;
  int64_t seen = 0;
  data.for_each_file([&](const fs::path& path) {
    if (++seen <= data.size()) least.emplace(key_of(path), path);  // masks follow, and may well be alike
    if (std::ssize(least) > kSampled) least.erase(std::prev(least.end()));
  });
  std::map<uint64_t, uint32_t> sample;
  for (const auto& [key, path] : least) {
    if (const auto checksum = checksum_of(path)) sample[key] = *checksum;
  }
  return sample;
}

// An image's height and width, or the number of tokens.
Size2 size_of_inputs(const std::vector<Field>& fields) {
  const auto inputs = std::ranges::find(fields, "inputs", &Field::name);
  if (inputs == fields.end()) return {};
  const Shape& shape = inputs->sample_shape;
  if (shape.size() == 3) return {shape[1], shape[2]};
  return shape.size() == 1 && inputs->dtype == DType::i64 ? shape[0] : 0;
}

}  // namespace

void Provenance::note(const std::shared_ptr<const Dataset>& data) {
  if (!data || data == data_.lock()) return;
  const Preparation preparation = data->preparation();
  from_data_ = {.class_names = data->class_names(),
                .raw_inputs = !preparation.resize && !data->input_shape().empty(),
                .split = preparation.split,
                .normalization = preparation.normalization};
  const auto* rows = dynamic_cast<const RowSet*>(data.get());
  if (preparation.split.share > 0) from_data_.trained_on = rows ? sample_rows(*rows) : sample_files(*data);
  resize_ = preparation.resize;
  data_ = data;
}

WeightsInfo Provenance::complete(WeightsInfo info, const std::vector<std::vector<Field>>& variants) const {
  if (info.size == Size2() && size_of_inputs(variants[0]) != Size2()) {
    info.size = size_of_inputs(variants[0]);
    for (size_t v = 1; v < variants.size(); ++v) info.other_sizes.push_back(size_of_inputs(variants[v]));
  }
  info.lora_alpha = lora_alpha;
  info.base = lora_alpha > 0 && !start.empty() ? fs::absolute(start).lexically_normal().string() : "";
  info.base_checksum = base_checksum;
  info.base_in_nf4 = base_in_nf4;
  if (!from_data_.split) return info;
  if (info.class_names.empty()) info.class_names = from_data_.class_names;
  info.resize = resize_.value_or(info.resize);
  if (resize_) info.normalization = from_data_.normalization;
  info.raw_inputs = from_data_.raw_inputs;
  info.split = from_data_.split;
  info.trained_on = from_data_.trained_on;
  return info;
}

bool was_trained_on(const WeightsInfo& info, const Dataset& data) {
  if (info.trained_on.empty()) return false;
  if (const auto* rows = dynamic_cast<const RowSet*>(&data)) return shares_rows(info.trained_on, *rows);
  bool found = false;
  data.for_each_file([&](const fs::path& path) {
    const auto known = info.trained_on.find(key_of(path));
    found = found || (known != info.trained_on.end() && known->second == checksum_of(path));
  });
  return found;
}

}  // namespace snug
