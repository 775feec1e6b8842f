#include "snug/train/data/images/image_set.h"

#include <algorithm>

#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/images/picture.h"

namespace snug::images {

void BadImages::report(const std::filesystem::path& path, const std::string& message) {
  const std::lock_guard lock(mutex_);
  if (told_.insert(path.string()).second) tell_(message);
}

ImageSet::ImageSet(FileList files, std::vector<std::string> class_names, Transform transform,
                   std::shared_ptr<BadImages> bad_images)
    : files_(std::move(files)),
      transform_(transform),
      class_names_(std::move(class_names)),
      bad_images_(std::move(bad_images)) {
  files_.shrink_to_fit();
}

bool ImageSet::attempt(int64_t index, const std::function<void()>& work) const {
  try {
    work();
    return true;
  } catch (const InputError& error) {
    if (!bad_images_) throw;
    bad_images_->report(files_.path(index), error.what());
    return false;
  }
}

void ImageSet::read(int64_t index, const Sample& sample) const {
  const Canvas canvas(sample, 3);
  const bool drawn = attempt(
      index, [&] { draw_picture(InputFile::open(files_.path(index)), canvas, transform_, sample.random_key()); });
  if (!drawn) canvas.clear();
  const int32_t label = drawn ? files_.label(index) : FileList::kNoLabel;
  if (class_names_.empty() && std::ranges::count(sample.fields(), "labels", &Field::name) == 0) return;
  std::ranges::fill(sample.integers("labels"),
                    label == FileList::kNoLabel ? sample.field("labels").ignored_label : label);
}

std::vector<int64_t> ImageSet::class_counts() const {
  std::vector<int64_t> counts(class_names_.size());
  for (int64_t i = 0; i < size() && !counts.empty(); ++i) ++counts[files_.label(i)];
  return counts;
}

Frame ImageSet::read_header(int64_t index) const {
  const auto [frame, bytes] = inspect_picture(InputFile::open(files_.path(index)));
  sizes_[index] = {static_cast<int32_t>(frame.upright().height), static_cast<int32_t>(frame.upright().width)};
  const std::lock_guard lock(mutex_);
  most_drawing_bytes_ = std::max(most_drawing_bytes_, bytes);
  return frame;
}

void ImageSet::read_headers_with(const std::function<void(int64_t)>& read) const {
  std::call_once(scanned_, [&] {
    sizes_.resize(size());
    cpu::parallel_for(size(), 1, [&](int64_t index, int64_t /*one*/) { read(index); });
  });
}

void ImageSet::read_headers() const {
  read_headers_with([&](int64_t index) {
    try {
      read_header(index);
    } catch (const InputError&) {
      // Reading it will stop at the same place, and report it.
    }
  });
}

Size2 ImageSet::sample_size(int64_t index) const {
  read_headers();
  return {sizes_[index][0], sizes_[index][1]};
}

Bytes ImageSet::working_bytes(int threads) const {
  read_headers();
  return Dataset::working_bytes(threads) + files_.bytes() + size() * Bytes{sizeof(sizes_[0])} +
         threads * most_drawing_bytes_;
}

}  // namespace snug::images

namespace snug {

Data image_files(const std::vector<std::filesystem::path>& files, Resize resize) {
  if (files.empty()) reject("no image files were given");
  images::FileList list;
  for (const std::filesystem::path& file : files) list.add(file.native(), images::FileList::kNoLabel);
  return {std::make_shared<images::ImageSet>(std::move(list), std::vector<std::string>(),
                                             images::Transform{.resize = resize}, nullptr)};
}

}  // namespace snug
