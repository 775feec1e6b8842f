#include "snug/train/data/images/mask_set.h"

#include "snug/runtime/fail.h"
#include "snug/train/data/images/mask.h"
#include "snug/train/data/images/picture.h"

namespace snug::images {
namespace {

// A centre crop would leave the rim of every mask unscored.
Transform transform_of(const ImageOptions& options) {
  const bool centre = options.resize == Resize::crop && options.augment != Augment::crop;
  return {options.augment, centre ? Resize::whole : options.resize, options.least_crop};
}

}  // namespace

MaskSet::MaskSet(FileList pictures, FileList masks, const ImageOptions& options, std::shared_ptr<BadImages> bad_images)
    : ImageSet(std::move(pictures), options.class_names, transform_of(options), std::move(bad_images)),
      masks_(std::move(masks)),
      counts_(options.class_names.size()) {
  masks_.shrink_to_fit();
  std::mutex mutex;
  read_headers_with([&](int64_t index) { attempt(index, [&] { scan(index, mutex); }); });
}

void MaskSet::scan(int64_t index, std::mutex& mutex) {
  Mask mask(masks_.path(index), read_header(index));
  const std::vector<int64_t> counts = mask.count();
  const std::lock_guard lock(mutex);
  most_mask_bytes_ = std::max(most_mask_bytes_, mask.working_bytes());
  include_classes(std::ssize(counts));
  std::ranges::transform(counts, counts_, counts_.begin(), std::plus());
}

void MaskSet::read(int64_t index, const Sample& sample) const {
  const Canvas canvas(sample, 3);
  const Field& field = sample.field("labels");
  if (const Shape wanted{canvas.size().height, canvas.size().width}; field.sample_shape != wanted) {
    reject("the data holds masks, but the model's 'labels' are {}, not {}; it needs a model that labels each pixel",
           to_string(field.sample_shape), to_string(wanted));
  }
  if (field.classes == 1) {
    reject(
        "the model has one class. If the masks in '{}' hold only 0 and 255, save the foreground as 1: 255 is ignored",
        masks_.root().string());
  }
  const std::span<int64_t> labels = sample.integers("labels");
  const bool drawn = attempt(index, [&] {
    const Frame frame = draw_picture(InputFile::open(files_.path(index)), canvas, transform_, sample.random_key());
    Mask(masks_.path(index), frame).draw(field, labels, transform_, sample.random_key());
  });
  if (drawn) return;
  canvas.clear();
  std::ranges::fill(labels, field.ignored_label);
}

Bytes MaskSet::working_bytes(int threads) const {
  return ImageSet::working_bytes(threads) + masks_.bytes() + threads * most_mask_bytes_;
}

}  // namespace snug::images
