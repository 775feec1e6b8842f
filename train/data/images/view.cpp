#include "snug/train/data/images/view.h"

#include <algorithm>

#include "snug/runtime/random.h"

namespace snug::images {
namespace {

// Halves go to the even side, as in Python.
int64_t round_of(double value) { return std::llrint(value); }

// The picture is scaled to just cover 256/224 of the canvas, with torchvision's rounding.
View centre_crop(Size2 picture, Size2 canvas) {
  Size2 resized{canvas.height * 256 / 224, canvas.width * 256 / 224};
  if (picture.width * resized.height >= picture.height * resized.width) {
    resized.width = resized.height * picture.width / picture.height;
  } else {
    resized.height = resized.width * picture.height / picture.width;
  }
  const auto axis = [](int64_t from, int64_t to, int64_t kept) {
    return AxisView{0, static_cast<double>(from), to, round_of(static_cast<double>(to - kept) / 2), kept};
  };
  return {axis(picture.height, resized.height, canvas.height), axis(picture.width, resized.width, canvas.width)};
}

// At least this share of the area, at 3/4 to 4/3 of the canvas's aspect ratio. If ten tries do not fit, the largest
// centre does.
View random_crop(Size2 picture, Size2 canvas, double least_area, uint64_t key) {
  constexpr double kStretch = 4.0 / 3;
  const auto height = static_cast<double>(picture.height);
  const auto width = static_cast<double>(picture.width);
  const double aspect = static_cast<double>(canvas.width) / static_cast<double>(canvas.height);
  const auto view = [&](int64_t top, int64_t left, Size2 crop) {
    return View{AxisView::of(top, crop.height, canvas.height), AxisView::of(left, crop.width, canvas.width)};
  };
  uint64_t draws = 0;
  const auto start = [&](int64_t room) { return static_cast<int64_t>(random_bits(key, draws++) % (room + 1)); };
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * (least_area + (1 - least_area) * random_uniform(key, draws++));
    const double ratio = aspect * std::pow(kStretch, 2 * random_uniform(key, draws++) - 1);
    const Size2 crop{round_of(std::sqrt(area / ratio)), round_of(std::sqrt(area * ratio))};
    if (crop.height < 1 || crop.width < 1 || crop.height > picture.height || crop.width > picture.width) continue;
    const int64_t top = start(picture.height - crop.height);
    return view(top, start(picture.width - crop.width), crop);
  }
  const Size2 crop{std::clamp<int64_t>(round_of(width / aspect * kStretch), 1, picture.height),
                   std::clamp<int64_t>(round_of(height * aspect * kStretch), 1, picture.width)};
  return view((picture.height - crop.height) / 2, (picture.width - crop.width) / 2, crop);
}

Size2 largest_within(Size2 picture, Size2 canvas) {
  const double scale = std::min(static_cast<double>(canvas.height) / static_cast<double>(picture.height),
                                static_cast<double>(canvas.width) / static_cast<double>(picture.width));
  const auto scaled = [&](int64_t side) { return std::max<int64_t>(1, round_of(scale * static_cast<double>(side))); };
  return {scaled(picture.height), scaled(picture.width)};
}

// The same pixels of a source that is stored back to front.
void mirror(AxisView& axis, int64_t extent) {
  axis.first = static_cast<double>(extent) - axis.first - axis.length;
  axis.offset = axis.resized - axis.offset - axis.count;
  axis.reversed = !axis.reversed;
}

}  // namespace

View choose_view(Size2 picture, Size2 canvas, Transform transform, uint64_t key) {
  View view = transform.resize == Resize::whole ? View::whole(picture, canvas)
              : transform.resize == Resize::pad ? View::whole(picture, largest_within(picture, canvas))
              : transform.crops() ? random_crop(picture, canvas, transform.least_crop, random_key(key, "crop"))
                                  : centre_crop(picture, canvas);
  view.columns.reversed = transform.mirrors() && random_key(key, "flip") % 2 == 1;
  return view;
}

View choose_view(const Frame& frame, Size2 canvas, Transform transform, uint64_t key) {
  const auto [stored, orientation] = frame;
  View view = choose_view(frame.upright(), canvas, transform, key);
  if (frame.transposed()) view = {view.columns, view.rows, true};
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) mirror(view.rows, stored.height);
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) mirror(view.columns, stored.width);
  return view;
}

}  // namespace snug::images
