#include "snug/train/loop/predicted_mask.h"

#include "snug/runtime/fail.h"
#include "snug/train/data/images/view.h"
#include "snug/train/loop/mask_rows.h"

namespace snug {

void predicted_mask(const Array& logits, int64_t sample, Size2 picture, Resize resize, const MaskRow& take) {
  if (logits.shape.size() != 4 || sample < 0 || sample >= logits.shape[0])
    reject("logits of {} hold no mask for sample {}", to_string(logits.shape), sample);
  if (picture.height < 1 || picture.width < 1) reject("a picture cannot be {}x{}", picture.height, picture.width);
  const images::View view = images::choose_view(picture, {logits.shape[2], logits.shape[3]},
                                                {.resize = resize == Resize::pad ? resize : Resize::whole}, 0);
  MaskRows rows(logits, sample);
  std::vector<int64_t> classes(picture.width);
  for (int64_t y = 0; y < picture.height; ++y) {
    rows.blend_lines(view, y);
    for (int64_t x = 0; x < picture.width; ++x) classes[x] = rows.predict(view.columns, x);
    take(y, classes);
  }
}

}  // namespace snug
