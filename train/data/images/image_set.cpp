#include "snug/train/data/images/image_set.h"

#include <fmt/format.h>

#include <algorithm>

#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/boxes/locations.h"
#include "snug/train/data/images/picture.h"

namespace snug::images {
namespace {

const Field* find_field(const std::vector<Field>& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &Field::name);
  return found == fields.end() ? nullptr : &*found;
}

bool labels_each_pixel(const std::vector<Field>& fields) {
  const Field* labels = find_field(fields, "labels");
  return labels && labels->sample_shape.size() == 2;
}

}  // namespace

void BadImages::report(const std::filesystem::path& path, const std::string& message) {
  const std::lock_guard lock(mutex_);
  if (told_.insert(path.string()).second) tell_(message);
}

bool BadImages::contains(const std::filesystem::path& path) {
  const std::lock_guard lock(mutex_);
  return told_.contains(path.string());
}

ImageSet::ImageSet(FileList files, std::vector<std::string> class_names, Transform transform,
                   std::shared_ptr<BadImages> bad_images, ValSplit split)
    : files_(std::move(files)),
      class_names_(std::move(class_names)),
      transform_(transform),
      bad_images_(std::move(bad_images)),
      split_(std::move(split)) {}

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

Transform ImageSet::transform_for(const std::vector<Field>& fields, bool augments) const {
  Transform transform = transform_;
  if (!augments) transform.augment = Augment::none;
  // A centre crop would leave the rim of every picture without labels.
  if (transform.resize == Resize::crop && !transform.crops() && labels_each_pixel(fields))
    transform.resize = Resize::whole;
  return transform;
}

void ImageSet::read(int64_t index, const Sample& sample) const {
  const Canvas canvas(sample, 3);
  const bool drawn = attempt(index, [&] {
    draw_picture(InputFile::open(files_.path(index)), canvas, transform_for(sample.fields(), sample.augments()),
                 sample.random_key());
  });
  if (!drawn) canvas.clear();
  const int32_t label = drawn ? files_.label(index) : FileList::kNoLabel;
  if (class_names_.empty() && !find_field(sample.fields(), "labels")) return;
  std::ranges::fill(sample.integers("labels"),
                    label == FileList::kNoLabel ? sample.field("labels").ignored_label : label);
}

std::vector<int64_t> ImageSet::class_counts() const {
  std::vector<int64_t> counts(class_names_.size());
  for (int64_t i = 0; i < size() && !counts.empty(); ++i) ++counts[files_.label(i)];
  return counts;
}

void ImageSet::read_headers(const std::function<void(int64_t, const Frame&)>& also) const {
  std::call_once(scanned_, [&] {
    headers_.resize(size());
    std::mutex mutex;
    cpu::parallel_for(size(), 1, [&](int64_t index, int64_t /*one*/) {
      try {
        const auto [frame, memory, bits] = inspect_picture(InputFile::open(files_.path(index)));
        if (also) also(index, frame);
        headers_[index] = {static_cast<int32_t>(frame.stored.height), static_cast<int32_t>(frame.stored.width),
                           static_cast<uint8_t>(frame.orientation), static_cast<uint8_t>(bits)};
        const std::lock_guard lock(mutex);
        drawing_.add(memory);
      } catch (const InputError& error) {
        const std::lock_guard lock(mutex);
        ++bad_headers_;
        if (index < first_bad_.first) first_bad_ = {index, error.what()};
      }
    });
  });
}

Frame ImageSet::frame_of(int64_t index) const {
  read_headers();
  return {{headers_[index].height, headers_[index].width}, headers_[index].orientation};
}

Size2 ImageSet::sample_size(int64_t index) const { return frame_of(index).upright(); }

Bytes ImageSet::working_bytes(int threads) const {
  read_headers();
  return Dataset::working_bytes(threads) + files_.bytes() + size() * Bytes{sizeof(Header)} + drawing_.bytes(threads);
}

void ImageSet::check_headers() const {
  read_headers();
  if (bad_headers_ == 0 || (bad_images_ && bad_headers_ < size())) return;
  reject("{}{}", first_bad_.second,
         bad_headers_ == 1 ? "" : fmt::format("; {} of the {} images are bad", bad_headers_, size()));
}

// One dark picture among others is no sign, so it takes the first several that are deeper than a byte.
void ImageSet::check_depth(const std::vector<Field>& fields) const {
  constexpr int kExamined = 8;
  const Field* inputs = find_field(fields, "inputs");
  if (!inputs || inputs->dtype != DType::u8) return;
  std::call_once(depth_checked_, [&] {
    int examined = 0;
    bool lost = true;
    for (int64_t index = 0; index < size() && examined < kExamined && lost; ++index) {
      if (headers_[index].bits <= 8) continue;
      examined += attempt(index, [&] {
        lost = is_lost_in_bytes(InputFile::open(files_.path(index)));
        lost_in_bytes_ = lost ? std::optional(files_.path(index).string()) : std::nullopt;
      });
    }
  });
  if (lost_in_bytes_) {
    reject(
        "pictures such as '{}' use only the lower of their 16 bits, so bytes would lose their detail; give the model "
        "floats, without --byte-images",
        *lost_in_bytes_);
  }
}

void ImageSet::check(const std::vector<Field>& fields) const {
  if (!class_names_.empty() && takes_boxes(fields)) {
    reject("the model finds boxes, but '{}' has no COCO file such as 'annotations/instances_train.json'",
           files_.root().string());
  }
  if (!class_names_.empty()) expect_pictures_and_labels(fields);
  const Field* labels = class_names_.empty() ? nullptr : find_field(fields, "labels");
  if (labels && labels_each_pixel(fields)) {
    reject("the model labels each pixel, but '{}' holds folders of classes such as '{}'; it needs 'images' and 'masks'",
           files_.root().string(), class_names_[0]);
  }
  if (labels && labels->classes == 1) {
    reject("'{}' has only one class, '{}', so there is nothing to learn; it needs a folder for each of several",
           files_.root().string(), class_names_[0]);
  }
  check_headers();
  check_depth(fields);
}

Preparation ImageSet::preparation() const {
  return {transform_.resize, transform_.crops() || transform_.mirrors(), split_, transform_.normalization};
}

void ImageSet::for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const {
  for (int64_t index = 0; index < size(); ++index) visit(files_.path(index));
}

}  // namespace snug::images

namespace snug {

Data image_files(const std::vector<std::filesystem::path>& files, Resize resize,
                 const NormalizeOptions& normalization) {
  if (files.empty()) reject("no image files were given");
  images::FileList list;
  for (const std::filesystem::path& file : files) list.add(file.native(), images::FileList::kNoLabel);
  return {std::make_shared<images::ImageSet>(std::move(list), std::vector<std::string>(),
                                             images::Transform{.resize = resize, .normalization = normalization},
                                             nullptr)};
}

}  // namespace snug
