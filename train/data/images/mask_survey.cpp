#include "snug/train/data/images/mask_survey.h"

#include <set>

#include "snug/runtime/fail.h"

namespace snug::images {

void MaskSurvey::add(const std::string& file, const MaskContents& contents) {
  const auto name = std::make_shared<const std::string>(file);
  std::set<uint32_t> indexed_colours;
  std::set<uint32_t> numbers;
  for (const auto& [shade, area] : contents.areas) {
    Use& use = shades[shade];
    use.area.pixels += area.pixels;
    use.area.inner += area.inner;
    if (!use.file || file < *use.file) use.file = name;
    if (shade.kind == Shade::Kind::index) repeats_colour |= !indexed_colours.insert(shade.colour).second;
    numbers.insert(shade.number);
    if (shade.colour == 0x010101 || shade.colour == 0xFFFFFF) numbers.insert(shade.colour & 0xFF);
  }
  if (contents.lossy && (lossy_file.empty() || file < lossy_file)) lossy_file = file;
  arbitrary_indices |= contents.arbitrary_indices;
  mixes_1_and_255 |= numbers.contains(1) && numbers.contains(UINT8_MAX);

  // Every number of every depth, and a palette for each of many masks.
  constexpr size_t kMostShades = 1 << 17;
  if (shades.size() > kMostShades) reject("the masks, such as '{}', have more than {} colours", file, kMostShades);
}

}  // namespace snug::images
