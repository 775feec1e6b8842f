#include <algorithm>
#include <array>

#include "snug/ops/ops.h"
#include "snug/runtime/fail.h"
#include "snug/train/dataset.h"
#include "snug/train/input_file.h"
#include "snug/train/resize.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

// An IDX file of bytes: a magic number that ends in the rank, big-endian extents, and the data.
struct IdxFile {
  InputFile file;
  Shape shape;
  Bytes data_start;

  IdxFile(const fs::path& path, int rank) : file(InputFile::unzip(path)), data_start(4 + 4 * rank) {
    const auto word = [&](int index) {
      std::array<uint8_t, 4> bytes{};
      file.read(4 * index, std::as_writable_bytes(std::span(bytes)));
      return int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
    };
    if (word(0) != 0x800 + rank) reject("'{}' is not an IDX file of {}", file.name(), rank == 1 ? "labels" : "images");
    double count = 1;
    for (int axis = 1; axis <= rank; ++axis) count *= static_cast<double>(shape.emplace_back(word(axis)));
    if (count == 0) reject("'{}' holds no samples", file.name());
    if (count > static_cast<double>(file.size() - data_start)) reject("'{}' is cut off", file.name());
  }
};

// Downloads and unpackers name the files "…-idx3-ubyte.gz", "…-idx3-ubyte" or "….idx3-ubyte".
fs::path find_idx(const fs::path& folder, const std::string& stem, int rank) {
  for (const char separator : {'-', '.'}) {
    for (const char* ending : {"", ".gz"}) {
      fs::path path = folder / fmt::format("{}{}idx{}-ubyte{}", stem, separator, rank, ending);
      std::error_code ignored;
      if (fs::is_regular_file(path, ignored)) return path;
    }
  }
  reject("'{}' has no {}-idx{}-ubyte.gz; install Debian's dataset-fashion-mnist, or name a folder of its files",
         folder.string(), stem, rank);
}

void write_channel(const std::vector<float>& grey, int64_t channel, const Sample& sample) {
  if (sample.field("inputs").dtype == DType::u8) {
    uint8_t* target = &sample.bytes("inputs")[channel * grey.size()];
    const float* source = grey.data();
    const size_t count = grey.size();
#pragma omp simd
    for (size_t i = 0; i < count; ++i) target[i] = static_cast<uint8_t>((static_cast<int32_t>(2 * source[i]) + 1) / 2);
    return;
  }
  const NormalizeOptions imagenet;
  const float mean = 255 * imagenet.mean[channel % 3];
  const float scale = 1 / (255 * imagenet.deviation[channel % 3]);
  float* target = &sample.floats("inputs")[channel * grey.size()];
#pragma omp simd
  for (size_t i = 0; i < grey.size(); ++i) target[i] = (grey[i] - mean) * scale;
}

class GreyImages final : public Dataset {
 public:
  GreyImages(const fs::path& folder, const std::string& part) : images_(find_idx(folder, part + "-images", 3), 3) {
    const IdxFile labels(find_idx(folder, part + "-labels", 1), 1);
    if (labels.shape[0] != images_.shape[0]) {
      reject("'{}' has {} labels for {} images", labels.file.name(), labels.shape[0], images_.shape[0]);
    }
    labels_.resize(labels.shape[0]);
    labels.file.read(labels.data_start, std::as_writable_bytes(std::span(labels_)));
  }

  int64_t size() const override { return std::ssize(labels_); }
  int64_t classes() const override { return std::max(10, *std::max_element(labels_.begin(), labels_.end()) + 1); }

  void read(int64_t index, const Sample& sample) const override {
    const Shape& shape = sample.field("inputs").sample_shape;
    if (shape.size() != 3) reject("the data holds images, but the model's 'inputs' are {}", to_string(shape));
    const Size2 stored{images_.shape[1], images_.shape[2]};
    std::vector<uint8_t> bytes(stored.height * stored.width);
    images_.file.read(images_.data_start + index * std::ssize(bytes), std::as_writable_bytes(std::span(bytes)));
    std::vector<float> grey(shape[1] * shape[2]);
    resize_plane(std::vector<float>(bytes.begin(), bytes.end()), stored, grey, {shape[1], shape[2]});
    for (int64_t channel = 0; channel < shape[0]; ++channel) write_channel(grey, channel, sample);
    std::ranges::fill(sample.integers("labels"), labels_[index]);
  }

 private:
  IdxFile images_;
  std::vector<uint8_t> labels_;
};

}  // namespace

Data fashion_mnist(const fs::path& folder) {
  return {std::make_shared<GreyImages>(folder, "train"), std::make_shared<GreyImages>(folder, "t10k")};
}

}  // namespace snug
