#pragma once

#include "snug/cli/job.h"

namespace snug::cli {

/// `saved` is what the state says on a resume, and else what the weights do.
ImageOptions image_options(const Arguments& arguments, Use use, const WeightsInfo& saved);

/// Empty if none was named or needed. Throws InputError for an option that does not apply to it.
Data open_data(const Arguments& arguments, Use use, const WeightsInfo& saved, const ImageOptions& images);

}  // namespace snug::cli
