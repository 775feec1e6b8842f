#pragma once

#include "snug/train/data/images/mask.h"

namespace snug::images {

/// What a folder's masks hold together. It is the same in whichever order they are added.
struct MaskSurvey {
  struct Use {
    MaskContents::Area area;
    std::shared_ptr<const std::string> file;  // the first by name that has it
  };

  void add(const std::string& file, const MaskContents& contents);

  std::map<Shade, Use> shades;
  std::string lossy_file;
  bool arbitrary_indices = false;
  bool repeats_colour = false;   // a mask has one colour under two indices, so that only they tell its classes apart
  bool mixes_1_and_255 = false;  // a mask has both
};

}  // namespace snug::images
