#include "snug/train/data/boxes/box_set.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/data/boxes/locations.h"
#include "snug/train/data/images/picture.h"

namespace snug {

void BoxSet::read(int64_t index, const Sample& sample) const {
  const Canvas canvas(sample, 3);
  const images::Transform transform = transform_for(sample.fields(), sample.augments());
  std::vector<Box> shown;
  const bool drawn = attempt(index, [&] {
    const Size2 picture =
        draw_picture(InputFile::open(files_.path(index)), canvas, transform, sample.random_key()).upright();
    const images::View view = choose_view(picture, canvas.size(), transform, sample.random_key());
    const auto place = [](const images::AxisView& axis, float at) {
      return static_cast<float>((axis.reversed ? axis.length - at : at) / axis.scale());
    };
    for (const auto& [box, crowd] : boxes[index]) {
      const auto [left, right] = std::minmax({place(view.columns, box.x1), place(view.columns, box.x2)});
      if (!crowd) shown.push_back({left, place(view.rows, box.y1), right, place(view.rows, box.y2), box.label});
    }
  });
  if (!drawn) canvas.clear();
  assign_boxes(shown, sample);
}

Bytes BoxSet::working_bytes(int threads) const {
  constexpr Bytes kScoring = 100 * 32 + sizeof(std::vector<TrueBox>);  // a picture's hundred detections
  Bytes bytes = ImageSet::working_bytes(threads) + reading_bytes;
  for (const std::vector<TrueBox>& own : boxes)
    bytes += kScoring + static_cast<Bytes>(own.capacity() * sizeof(TrueBox));
  return bytes;
}

void BoxSet::check(const std::vector<Field>& fields) const {
  detector_input(fields);
  for (const Field& field : fields) {
    if (field.name != "inputs" && field.name != "labels" && field.name != kBoxSides)
      reject("the model takes '{}', but the data has only pictures and boxes", field.name);
  }
  check_headers();
  check_depth(fields);
}

void BoxSet::for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const {
  ImageSet::for_each_file(visit);
  visit(source_);
}

}  // namespace snug
