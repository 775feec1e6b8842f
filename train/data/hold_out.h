#pragma once

#include "snug/train/data/images.h"

namespace snug {

struct HeldOut {
  ValSplit split;
  std::vector<bool> held;  // by sample
};

/// Takes `options.val_split` of each class: at least one sample, and never all. `name_of` gives what a sample is known
/// by, so that a few more samples move few of the others. Throws an InputError that names `source` if it can take none.
HeldOut hold_out(int64_t samples, int64_t classes, const std::function<int64_t(int64_t)>& label_of,
                 const std::function<std::string(int64_t)>& name_of, const ImageOptions& options,
                 const std::filesystem::path& source);

void check_options(const ImageOptions& options);

}  // namespace snug
