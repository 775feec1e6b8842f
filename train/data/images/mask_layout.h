#pragma once

#include <optional>

#include "snug/train/data/images/file_list.h"

namespace snug::images {

struct MaskFolders {
  std::filesystem::path pictures, masks;
};

struct MaskLayout {
  std::optional<MaskFolders> train, validation, test;
};

/// Has no training part if the folder is not one of pictures and masks.
MaskLayout find_mask_layout(const std::filesystem::path& root);

/// Pictures, and the mask of each in the same order.
struct MaskPairs {
  FileList pictures, masks;
};

/// Throws an InputError that names a file with no partner.
MaskPairs pair_masks(const MaskFolders& folders);

}  // namespace snug::images
