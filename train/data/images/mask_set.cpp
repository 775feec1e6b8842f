#include "snug/train/data/images/mask_set.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/picture.h"

namespace snug::images {
namespace {

void note_turn(MaskTurns& turns, const std::string& file, const Frame& mask, const Frame& picture) {
  if (mask.orientation != 1 || picture.orientation == 1) return;
  std::string& kind = picture.stored == picture.upright() ? turns.unknown
                      : mask.stored == picture.stored     ? turns.as_stored
                                                          : turns.upright;
  if (kind.empty() || file < kind) kind = file;
}

}  // namespace

MaskSet::MaskSet(MaskPairs pairs, Transform transform, std::shared_ptr<BadImages> bad_images, ValSplit split,
                 MaskSurvey& survey, MaskTurns& turns)
    : ImageSet(std::move(pairs.pictures), {}, transform, std::move(bad_images), std::move(split)),
      masks_(std::move(pairs.masks)) {
  std::mutex mutex;
  read_headers([&](int64_t index, const Frame& picture) {
    Mask mask(masks_.path(index));
    frame_for(mask, index, picture);
    const MaskContents contents = mask.survey();
    const std::lock_guard lock(mutex);
    survey.add(masks_.path(index).string(), contents);
    note_turn(turns, masks_.path(index).string(), mask.frame(), picture);
    reading_.add(mask.memory());
    for (const auto& [shade, area] : contents.areas) pixels_[shade] += area.pixels;
  });
  check_headers();
}

void MaskSet::settle(std::shared_ptr<const Legend> legend, const MaskTurns& turns) {
  if (!turns.unknown.empty() && turns.as_stored.empty() == turns.upright.empty()) {
    reject(
        "the image of the mask '{}' is turned by its EXIF orientation, and nothing tells whether the mask was painted "
        "before or after that; save the image the way up that its mask is, with no orientation",
        turns.unknown);
  }
  masks_upright_ = !turns.upright.empty();
  legend_ = std::move(legend);
  class_names_ = legend_->names();
}

Frame MaskSet::frame_for(const Mask& mask, int64_t index, const Frame& picture) const {
  Frame frame = mask.frame();
  // One that was painted over the stored pixels turns with them.
  if (frame.orientation == 1 && frame.stored == picture.stored &&
      !(masks_upright_ && frame.stored == picture.upright()))
    frame = picture;
  if (frame.upright() != picture.upright()) {
    reject("the mask '{}' is {}x{} pixels, but its image is {}x{}", masks_.path(index).string(), frame.upright().width,
           frame.upright().height, picture.upright().width, picture.upright().height);
  }
  return frame;
}

const Field& MaskSet::labels_in(const std::vector<Field>& fields) const {
  const auto inputs = std::ranges::find(fields, "inputs", &Field::name);
  const auto labels = std::ranges::find(fields, "labels", &Field::name);
  if (inputs == fields.end() || labels == fields.end() || inputs->sample_shape.size() != 3)
    reject("the data holds images and masks, so the model needs 'inputs' of [3,height,width] and 'labels'");
  if (const Shape wanted{inputs->sample_shape[1], inputs->sample_shape[2]}; labels->sample_shape != wanted) {
    reject("the data holds masks, but the model's 'labels' are {}, not {}; it needs a model that labels each pixel",
           to_string(labels->sample_shape), to_string(wanted));
  }
  return *labels;
}

void MaskSet::check(const std::vector<Field>& fields) const {
  expect_pictures_and_labels(fields);
  const int64_t outputs = labels_in(fields).classes;
  if (outputs == 1)
    reject("the model has one class, so there is nothing to learn; do the masks in '{}' hold only 0?",
           masks_.root().string());
  if (outputs > 0 && outputs != classes() && legend_->counts_colours()) {
    reject(
        "the masks in '{}' have {} colours, so it is not known which of the model's {} classes each is; save them "
        "with class numbers",
        masks_.root().string(), classes(), outputs);
  }
  check_depth(fields);
}

LabelOf MaskSet::labels_for(const Field& field) const {
  return [this, &field](Shade shade) -> int64_t {
    // A few masks may lack the higher classes that show 255 to be one.
    const bool wide = shade.kind == Shade::Kind::wide_level && shade.number == UINT8_MAX && field.classes > UINT8_MAX;
    const int32_t number = wide ? UINT8_MAX : legend_->class_of(shade);
    return number == Legend::kIgnored ? field.ignored_label : number;
  };
}

void MaskSet::read(int64_t index, const Sample& sample) const {
  const Canvas canvas(sample, 3);
  const Field& field = labels_in(sample.fields());
  const Transform transform = transform_for(sample.fields(), sample.augments());
  const std::span<int64_t> labels = sample.integers("labels");
  const bool drawn = attempt(index, [&] {
    const Frame picture = draw_picture(InputFile::open(files_.path(index)), canvas, transform, sample.random_key());
    Mask mask(masks_.path(index));
    const Frame frame = frame_for(mask, index, picture);
    // One that was bad when the folder was opened has shades that the legend lacks, and says again what is wrong.
    if (frame_of(index).stored.width == 0) Mask(masks_.path(index)).survey();
    const View view = choose_view(frame, canvas.size(), transform, sample.random_key());
    if (view.size() != canvas.size()) std::ranges::fill(labels, field.ignored_label);
    mask.draw(view, labels_for(field), canvas.size().width, labels);
  });
  if (drawn) return;
  canvas.clear();
  std::ranges::fill(labels, field.ignored_label);
}

void MaskSet::read_whole(int64_t index, const std::vector<Field>& fields,
                         const std::function<void(const View&, int64_t, std::span<const int64_t>)>& take) const {
  if (is_skipped(index)) return;
  const Field& field = labels_in(fields);
  Mask mask(masks_.path(index));
  const View view = choose_view(frame_for(mask, index, frame_of(index)), {field.sample_shape[0], field.sample_shape[1]},
                                transform_for(fields, false), 0);
  mask.read_labels(labels_for(field), [&](int64_t y, std::span<const int64_t> labels) { take(view, y, labels); });
}

std::vector<int64_t> MaskSet::class_counts() const {
  std::vector<int64_t> counts(classes());
  for (const auto& [shade, pixels] : pixels_) {
    if (const int32_t number = legend_->class_of(shade); number != Legend::kIgnored) counts[number] += pixels;
  }
  return counts;
}

// Scoring reads masks while the loader does.
Bytes MaskSet::working_bytes(int threads) const {
  return ImageSet::working_bytes(threads) + masks_.bytes() + legend_->bytes() + 2 * reading_.bytes(threads);
}

void MaskSet::for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const {
  ImageSet::for_each_file(visit);
  for (int64_t index = 0; index < size(); ++index) visit(masks_.path(index));
}

}  // namespace snug::images
