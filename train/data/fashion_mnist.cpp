#include <algorithm>
#include <array>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/data/packed_images.h"
#include "snug/train/data/resize.h"
#include "snug/train/files/input_file.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

// An IDX file of bytes: a magic number that ends in the rank, big-endian extents, and the data.
struct IdxFile {
  static constexpr Bytes kMostBytes = 8_GiB;

  Bytes data_start;
  InputFile file;
  Shape shape;

  // A small file can unzip to any size, so the header is judged first.
  IdxFile(const fs::path& path, int rank) : data_start(4 + 4 * rank), file(InputFile::unzip(path, data_start)) {
    const auto word = [&](int index) {
      std::array<uint8_t, 4> bytes{};
      file.read(4 * index, std::as_writable_bytes(std::span(bytes)));
      return int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
    };
    if (word(0) != 0x800 + rank) reject("'{}' is not an IDX file of {}", file.name(), rank == 1 ? "labels" : "images");
    double count = 1;
    for (int axis = 1; axis <= rank; ++axis) count *= static_cast<double>(shape.emplace_back(word(axis)));
    if (count == 0) reject("'{}' holds no samples", file.name());
    if (count > static_cast<double>(kMostBytes) || (rank == 3 && !is_image_size(shape[1], shape[2])))
      reject("'{}' claims the shape {}, which is too large", file.name(), to_string(shape));
    // Asking for one byte more makes zlib reach its checksum.
    const Bytes size = data_start + element_count(shape);
    file = InputFile::unzip(path, size + 1);
    if (file.size() != size)
      reject("'{}' is {}", file.name(), file.size() < size ? "cut off" : "longer than its header says");
  }
};

// Downloads and unpackers name the files "…-idx3-ubyte.gz", "…-idx3-ubyte" or "….idx3-ubyte". Empty if there is none.
fs::path find_idx(const fs::path& folder, const std::string& stem, int rank) {
  for (const char separator : {'-', '.'}) {
    for (const char* ending : {"", ".gz"}) {
      fs::path path = folder / fmt::format("{}{}idx{}-ubyte{}", stem, separator, rank, ending);
      std::error_code ignored;
      if (fs::is_regular_file(path, ignored)) return path;
    }
  }
  return {};
}

IdxFile open_idx(const fs::path& folder, const std::string& stem, int rank) {
  const fs::path path = find_idx(folder, stem, rank);
  if (path.empty()) {
    reject("'{}' has no {}-idx{}-ubyte.gz; install Debian's dataset-fashion-mnist, or name a folder of its files",
           folder.string(), stem, rank);
  }
  return {path, rank};
}

PackedImages open_part(const fs::path& folder, const std::string& part) {
  const auto pictures = std::make_shared<const IdxFile>(open_idx(folder, part + "-images", 3));
  const IdxFile labels = open_idx(folder, part + "-labels", 1);
  if (labels.shape[0] != pictures->shape[0])
    reject("'{}' has {} labels for {} images", labels.file.name(), labels.shape[0], pictures->shape[0]);
  PackedImages packed{std::vector<uint8_t>(labels.shape[0]), {pictures->file.name(), labels.file.name()}};
  labels.file.read(labels.data_start, std::as_writable_bytes(std::span(packed.labels)));
  packed.held_bytes = pictures->file.memory_bytes();
  packed.draw = [pictures](int64_t index, const Sample& sample, Augment /*augment*/) {
    const Size2 stored{pictures->shape[1], pictures->shape[2]};
    std::vector<uint8_t> bytes(stored.height * stored.width);
    pictures->file.read(pictures->data_start + index * std::ssize(bytes), std::as_writable_bytes(std::span(bytes)));
    const Canvas canvas(sample, 1);
    images::Resizer resizer(images::View::whole(stored, canvas.size()), 1, canvas, false);
    for (int64_t y = 0; y < stored.height; ++y) resizer.add_row(&bytes[y * stored.width]);
  };
  return packed;
}

Data open_parts(const fs::path& folder, const ImageOptions& options, const std::vector<std::string>& names) {
  PackedImages train = open_part(folder, "train");
  return packed_data(std::move(train), open_part(folder, "t10k"), names, Augment::none, options);
}

}  // namespace

bool holds_idx_files(const fs::path& folder) {
  return std::ranges::any_of(std::array{"train", "t10k"}, [&](const std::string& part) {
    return !find_idx(folder, part + "-images", 3).empty() || !find_idx(folder, part + "-labels", 1).empty();
  });
}

Data idx_files(const fs::path& folder, const ImageOptions& options) { return open_parts(folder, options, {}); }

Data fashion_mnist(const ImageOptions& options, const fs::path& folder) {
  return open_parts(
      folder, options,
      {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"});
}

Data fashion_mnist(const fs::path& folder) { return fashion_mnist(ImageOptions(), folder); }

}  // namespace snug
