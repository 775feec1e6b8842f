#include "snug/runtime/fail.h"
#include "snug/train/data/hold_out.h"
#include "snug/train/data/images/mask_set.h"

namespace snug {

Data mask_folder(const std::filesystem::path& folder, const ImageOptions& options) {
  check_options(options);
  const images::MaskLayout layout = images::find_mask_layout(folder);
  if (!layout.train) reject("'{}' needs the folders 'images' and 'masks', in it or in its 'train'", folder.string());

  const auto bad_images = images::BadImages::of(options);
  images::MaskSurvey survey;
  images::MaskTurns turns;
  const auto make = [&](images::MaskPairs pairs, Augment augment, ValSplit split = {}) {
    return std::make_shared<images::MaskSet>(
        std::move(pairs), images::Transform{augment, options.resize, options.least_crop, options.normalization},
        bad_images, std::move(split), survey, turns);
  };
  images::MaskPairs pairs = pair_masks(*layout.train);
  const bool splits = !layout.validation && options.val_split > 0;
  std::shared_ptr<images::MaskSet> held;
  ValSplit split;
  if (splits) {
    const HeldOut out = hold_out(
        pairs.pictures.size(), 1, [](int64_t /*i*/) { return 0; },
        [&](int64_t i) { return std::string(pairs.pictures.name(i)); }, options, folder);
    held = make({pairs.pictures.select(out.held, true), pairs.masks.select(out.held, true)}, Augment::none);
    pairs.pictures = pairs.pictures.select(out.held, false);
    pairs.masks = pairs.masks.select(out.held, false);
    split = out.split;
  } else if (const std::optional<images::MaskFolders> part = layout.validation ? layout.validation : layout.test) {
    held = make(pair_masks(*part), Augment::none);
  }
  const auto train = make(std::move(pairs), options.augment, split);

  const auto legend = std::make_shared<const images::Legend>(survey, options.class_names);
  train->settle(legend, turns);
  if (held) held->settle(legend, turns);
  return {train, held, held && !splits && !layout.validation};
}

}  // namespace snug
