#include "snug/train/data/images/legend.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>

#include "snug/runtime/fail.h"

namespace snug::images {
namespace {

using Kind = Shade::Kind;
using Values = std::map<Shade, int32_t>;  // a number or a colour for each

constexpr int32_t kGrey = 0x010101;
constexpr int32_t kWhiteLevel = UINT8_MAX;
constexpr int32_t kVocBorder = 0xE0E0C0;  // is ignored

bool is_grey(uint32_t colour) { return colour == (colour & 0xFF) * kGrey; }
std::string colour_name(uint32_t colour) { return fmt::format("#{:06x}", colour); }
bool is_colour_name(const std::string& name) {
  return name.size() == 7 && name[0] == '#' && name.find_first_not_of("0123456789abcdef", 1) == std::string::npos;
}

template <typename Map>
std::vector<typename Map::key_type> keys_of(const Map& map) {
  std::vector<typename Map::key_type> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

bool look_alike(int32_t one, int32_t other) {
  const auto near = [&](int shift) { return std::abs((one >> shift & 0xFF) - (other >> shift & 0xFF)) <= 3; };
  return near(0) && near(8) && near(16);
}

template <typename Value>
Values values_of(const MaskSurvey& survey, const Value& value) {
  Values values;
  for (const auto& [shade, use] : survey.shades) values[shade] = static_cast<int32_t>(value(shade));
  return values;
}

const std::string& file_with(const MaskSurvey& survey, const Values& values, int32_t value) {
  return *survey.shades.at(std::ranges::find(values, value, &Values::value_type::second)->first).file;
}

// The place of the nearest colour in the palette of PASCAL VOC, which most labelling tools use: black, red, green, and
// so on. That palette deals an index's bits out to red, green and blue in turn, from their highest bits down.
int32_t usual_place(int32_t colour) {
  int32_t index = 0;
  for (int bit = 0; bit < 8; ++bit) index |= (colour >> (23 - bit % 3 * 8 - bit / 3) & 1) << bit;
  return index;
}

// What the masks' palettes have in common.
struct Palettes {
  explicit Palettes(const MaskSurvey& survey) {
    std::map<uint16_t, Shade> by_index;
    for (const auto& [shade, use] : survey.shades) {
      if (shade.kind != Kind::index) continue;
      moves_colour |= !index_of.emplace(shade.colour, shade.number).second;
      const auto [known, fresh] = by_index.emplace(shade.number, shade);
      if (!fresh && shade.number != kWhiteLevel && !recoloured) recoloured = {known->second, shade};
    }
    for (const auto& [shade, use] : survey.shades) {
      if (shade.kind == Kind::level && shade.number == kWhiteLevel && index_of.contains(shade.colour))
        moves_colour |= index_of.at(shade.colour) != kWhiteLevel;
    }
    // Nobody picks greys that look alike: they are a grey mask's numbers, which an optimiser moved into a palette.
    const auto colours = keys_of(index_of);
    packs_levels = std::ranges::all_of(colours, is_grey) &&
                   std::ranges::any_of(colours, [&](uint32_t colour) { return index_of.contains(colour + kGrey); });
  }

  std::map<uint32_t, uint16_t> index_of;              // by colour
  bool moves_colour = false;                          // one colour has two indices
  std::optional<std::pair<Shade, Shade>> recoloured;  // one index has two colours
  bool packs_levels = false;
};

// Each shade's number, if the masks hold numbers and not colours.
std::optional<Values> find_numbers(const MaskSurvey& survey) {
  const Palettes palettes(survey);
  const auto shades = keys_of(survey.shades);
  const auto level = [](Shade shade) { return shade.kind == Kind::wide_level ? shade.number : shade.colour & 0xFF; };
  const bool grey = std::ranges::all_of(shades, is_grey, &Shade::colour);
  const bool renumbered =
      palettes.moves_colour || palettes.packs_levels || (survey.arbitrary_indices && (grey || palettes.recoloured));
  if (renumbered && !survey.repeats_colour) return grey ? std::optional(values_of(survey, level)) : std::nullopt;
  if (palettes.recoloured && !survey.repeats_colour) {
    const auto [one, other] = *palettes.recoloured;
    reject(
        "the palettes of the masks disagree: the index {} is the colour {} in '{}', but {} in '{}'; save all with "
        "one palette, or as RGB",
        one.number, colour_name(one.colour), *survey.shades.at(one).file, colour_name(other.colour),
        *survey.shades.at(other).file);
  }
  const auto all_rgb = [&](const auto& test) {
    return std::ranges::all_of(shades, [&](Shade shade) { return shade.kind != Kind::colour || test(shade.colour); });
  };
  const bool in_palette = all_rgb([&](uint32_t colour) { return palettes.index_of.contains(colour); });
  if (!in_palette && !all_rgb(is_grey)) return std::nullopt;
  return values_of(survey, [&](Shade shade) -> uint32_t {
    return shade.kind != Kind::colour ? shade.number : in_palette ? palettes.index_of.at(shade.colour) : level(shade);
  });
}

// Greys up to white that were chosen to be told apart by eye, such as 0, 128 and 255.
bool is_for_viewing(const std::map<int32_t, MaskContents::Area>& areas) {
  if (areas.size() < 2 || areas.rbegin()->first != kWhiteLevel) return false;
  std::set<int32_t> gaps;
  for (auto upper = std::next(areas.begin()); upper != areas.end(); ++upper)
    gaps.insert(upper->first - std::prev(upper)->first);
  return *gaps.begin() >= 32 || (*gaps.begin() >= 2 && *gaps.rbegin() - *gaps.begin() <= 1);
}

// Black and white, with the levels between them only along edges, as smoothing and JPEG leave them.
bool has_soft_edges(const std::map<int32_t, MaskContents::Area>& areas) {
  constexpr int32_t kMargin = 16;
  if (areas.size() < (is_for_viewing(areas) ? 5 : 3)) return false;
  if (areas.rbegin()->first != kWhiteLevel || std::next(areas.rbegin())->first < 160) return false;
  MaskContents::Area between;
  int64_t all = 0;
  for (const auto& [level, area] : areas) {
    all += area.pixels;
    if (level < kMargin || level > kWhiteLevel - kMargin) continue;
    between.pixels += area.pixels;
    between.inner += area.inner;
  }
  return 2 * between.pixels < all && 4 * between.inner <= between.pixels;
}

}  // namespace

Legend::Legend(const MaskSurvey& survey, const std::vector<std::string>& given) : names_(given) {
  const Values colours = values_of(survey, [](Shade shade) { return shade.colour; });
  const auto is_named = [&](int32_t colour) { return std::ranges::count(given, colour_name(colour)) > 0; };
  const bool named_by_colour = !given.empty() && std::ranges::all_of(given, is_colour_name);
  const std::optional<Values> numbers =
      named_by_colour && std::ranges::all_of(colours, is_named, &Values::value_type::second) ? std::nullopt
                                                                                             : find_numbers(survey);
  numbers ? read_numbers(survey, *numbers) : read_colours(survey, colours);
  for (const auto& [shade, number] : classes_by_shade_) {
    if (!given.empty() && number >= std::ssize(given)) {
      reject("the mask '{}' holds the class {}, but there are only {} class names", *survey.shades.at(shade).file,
             number, given.size());
    }
    classes_ = std::max<int64_t>({classes_, number + 1, std::ssize(names_)});
  }
}

void Legend::read_numbers(const MaskSurvey& survey, const Numbers& numbers) {
  std::map<int32_t, MaskContents::Area> areas;
  for (const auto& [shade, number] : numbers) {
    areas[number].pixels += survey.shades.at(shade).area.pixels;
    areas[number].inner += survey.shades.at(shade).area.inner;
  }
  const auto only = [&](const std::set<int32_t>& allowed) { return std::ranges::includes(allowed, keys_of(areas)); };
  const bool many_named = names_.size() > 2 && !is_colour_name(names_[0]);
  if (!many_named && (only({0, kWhiteLevel, UINT16_MAX}) || has_soft_edges(areas))) {
    for (const auto& [shade, number] : numbers) classes_by_shade_[shade] = number > kWhiteLevel / 2 ? 1 : 0;
    return;
  }
  if (!survey.lossy_file.empty()) {
    reject("the mask '{}' is a JPEG or the like, whose compression changes class numbers; save the masks as PNG",
           survey.lossy_file);
  }
  const auto past_numbers = areas.lower_bound(kWhiteLevel);
  const bool names_suffice =
      many_named && (past_numbers == areas.begin() || std::prev(past_numbers)->first < std::ssize(names_));
  if (!names_suffice && is_for_viewing(areas) && std::ranges::all_of(keys_of(numbers), is_grey, &Shade::colour)) {
    Numbers greys = numbers;
    for (auto& [shade, number] : greys) number *= kGrey;
    return read_colours(survey, greys);
  }
  if (!many_named && areas.size() == 3 && only({0, 1, kWhiteLevel}) && !survey.mixes_1_and_255) {
    reject(
        "the mask '{}' has 1 but no 255, and '{}' has 255 but no 1, so 255 may be the foreground or be ignored; "
        "save the foreground alike in all",
        file_with(survey, numbers, 1), file_with(survey, numbers, kWhiteLevel));
  }
  // Among so many classes, only the highest of 16 bits is left for what is ignored.
  const bool wide = std::ssize(names_) > kWhiteLevel ||
                    areas.lower_bound(kWhiteLevel + 1) != areas.lower_bound(UINT16_MAX) ||
                    areas.contains(kWhiteLevel - 1);
  for (const auto& [shade, number] : numbers) {
    const bool ignored = number == UINT16_MAX || (number == kWhiteLevel && (!wide || shade.kind != Kind::wide_level));
    classes_by_shade_[shade] = ignored ? kIgnored : number;
  }
}

void Legend::read_colours(const MaskSurvey& survey, const Numbers& colours) {
  if (!survey.lossy_file.empty())
    reject("the mask '{}' is a JPEG or the like, whose compression changes colours; save the masks as PNG",
           survey.lossy_file);
  const bool grey = std::ranges::all_of(colours, is_grey, &Numbers::value_type::second);
  std::set<std::pair<int32_t, int32_t>> ordered;
  for (const auto& [shade, colour] : colours) {
    if (colour != kVocBorder) ordered.emplace(grey ? 0 : usual_place(colour), colour);
  }
  if (std::ssize(ordered) > Mask::kMostColours)
    reject("the masks, such as '{}', have more than {} colours", *survey.shades.rbegin()->second.file,
           Mask::kMostColours);

  std::vector<std::string> found;
  for (const auto& [place, colour] : ordered) {
    for (const auto& [other_place, other] : ordered) {
      if (other >= colour || !look_alike(colour, other)) continue;
      reject(
          "the masks '{}' and '{}' have the colours {} and {}, too alike to be two classes; save all masks without "
          "smoothing, and all as colours or all as class numbers",
          file_with(survey, colours, other), file_with(survey, colours, colour), colour_name(other),
          colour_name(colour));
    }
    found.push_back(colour_name(colour));
  }

  const bool by_name = !names_.empty() && std::ranges::all_of(names_, is_colour_name);
  if (!names_.empty() && !by_name && names_.size() != found.size()) {
    reject("the masks, such as '{}', have {} colours, so it is not known which of the {} classes each is",
           *survey.shades.begin()->second.file, found.size(), names_.size());
  }
  const std::vector<std::string>& order = by_name ? names_ : found;
  for (const auto& [shade, colour] : colours) {
    const auto place = std::ranges::find(order, colour_name(colour));
    if (place == order.end() && colour != kVocBorder) {
      reject("the mask '{}' has the colour {}, which is none of the model's {} classes", *survey.shades.at(shade).file,
             colour_name(colour), order.size());
    }
    classes_by_shade_[shade] = place == order.end() ? kIgnored : static_cast<int32_t>(place - order.begin());
  }
  counts_colours_ = names_.empty();
  if (names_.empty()) names_ = found;
}

int32_t Legend::class_of(Shade shade) const {
  const auto found = classes_by_shade_.find(shade);
  if (found == classes_by_shade_.end()) reject("a mask has changed since its folder was opened");
  return found->second;
}

}  // namespace snug::images
