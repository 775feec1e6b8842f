#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/images/view.h"
#include "snug/train/data/packed_images.h"
#include "snug/train/files/input_file.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSide = 32;
constexpr int64_t kMostShift = 4;
constexpr Bytes kRecord = 1 + 3 * kSide * kSide;  // a label, and planes of red, green and blue

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// The archive unpacks to a folder of its own.
fs::path files_folder(const fs::path& folder) {
  return is_there(folder / "cifar-10-batches-bin") ? folder / "cifar-10-batches-bin" : folder;
}

void draw_record(const std::vector<InputFile>& files, int64_t index, const Sample& sample,
                 images::Transform transform) {
  std::array<uint8_t, kRecord> record{};
  Bytes offset = index * kRecord;
  auto file = files.begin();
  for (; offset >= file->size(); ++file) offset -= file->size();
  file->read(offset, std::as_writable_bytes(std::span(record)));

  // A random resized crop would leave too little of so small a picture. The custom is to shift it over black.
  const auto shift = [&](std::string_view axis) {
    const auto place = static_cast<int64_t>(random_key(sample.random_key(), axis) % (2 * kMostShift + 1));
    return transform.crops() ? place - kMostShift : 0;
  };
  const int64_t top = shift("top");
  const int64_t left = shift("left");
  const Canvas canvas(sample, 3);
  const images::View view =
      images::choose_view(kSide, canvas.size(), {transform.augment, Resize::whole}, sample.random_key());
  images::Resizer resizer(view, 3, canvas, true);
  for (int64_t y = top; y < top + kSide; ++y) {
    std::array<uint8_t, 3 * kSide> row{};
    for (int64_t x = std::max<int64_t>(0, left); y >= 0 && y < kSide && x < std::min(kSide, left + kSide); ++x) {
      for (int c = 0; c < 3; ++c) row[3 * (x - left) + c] = record[1 + (c * kSide + y) * kSide + x];
    }
    resizer.add_row(row.data());
  }
}

PackedImages open_batches(const std::vector<fs::path>& paths, Resize resize) {
  PackedImages packed{.files = paths};
  const auto files = std::make_shared<std::vector<InputFile>>();
  for (const fs::path& path : paths) {
    const InputFile& file = files->emplace_back(InputFile::open(path));
    if (file.size() == 0 || file.size() % kRecord != 0)
      reject("'{}' is cut off, or not CIFAR-10, whose records have {} bytes", file.name(), kRecord);
    for (Bytes offset = 0; offset < file.size(); offset += kRecord) {
      uint8_t& label = packed.labels.emplace_back();
      file.read(offset, std::as_writable_bytes(std::span(&label, 1)));
      if (label > 9) reject("'{}' holds the label {}, but CIFAR-10's are 0 to 9", file.name(), label);
    }
  }
  packed.draw = [files, resize](int64_t index, const Sample& sample, Augment augment) {
    draw_record(*files, index, sample, {augment, resize});
  };
  return packed;
}

}  // namespace

// The Python version counts, so that it is refused by name.
bool holds_cifar10(const fs::path& folder) {
  return is_there(files_folder(folder) / "data_batch_1.bin") || is_there(folder / "data_batch_1") ||
         is_there(folder / "cifar-10-batches-py");
}

Data cifar10(const fs::path& folder, const ImageOptions& options) {
  std::vector<fs::path> batches;
  for (int number = 1; number <= 5; ++number) {
    fs::path path = files_folder(folder) / fmt::format("data_batch_{}.bin", number);
    if (is_there(path)) batches.push_back(std::move(path));
  }
  if (batches.empty()) {
    reject("'{}' has no data_batch_1.bin; unpack CIFAR-10's binary version there, not the one for Python",
           folder.string());
  }
  const fs::path test = files_folder(folder) / "test_batch.bin";
  return packed_data(open_batches(batches, options.resize),
                     is_there(test) ? open_batches({test}, options.resize) : PackedImages(),
                     {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"},
                     options.augment, options);
}

}  // namespace snug
