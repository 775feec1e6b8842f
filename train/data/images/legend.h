#pragma once

#include "snug/train/data/images/mask_survey.h"

namespace snug::images {

/// The class that each shade of a folder's masks stands for.
class Legend {
 public:
  static constexpr int32_t kIgnored = -1;

  /// `given` are the classes' names, if they are known. Throws an InputError that names a mask if it is ambiguous.
  Legend(const MaskSurvey& survey, const std::vector<std::string>& given);

  /// Throws InputError for a shade that no mask had.
  int32_t class_of(Shade shade) const;
  int64_t classes() const { return classes_; }
  /// Those that were given, or the colours, as in "#80ff00", of masks that are read by colour.
  const std::vector<std::string>& names() const { return names_; }
  /// Whether the classes' numbers follow from which colours happen to be there.
  bool counts_colours() const { return counts_colours_; }
  Bytes bytes() const { return 256 * std::ssize(classes_by_shade_); }

 private:
  using Numbers = std::map<Shade, int32_t>;

  void read_numbers(const MaskSurvey& survey, const Numbers& numbers);
  void read_colours(const MaskSurvey& survey, const Numbers& colours);

  Numbers classes_by_shade_;
  std::vector<std::string> names_;
  int64_t classes_ = 0;
  bool counts_colours_ = false;
};

}  // namespace snug::images
