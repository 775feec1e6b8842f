#pragma once

#include "snug/train/data/images/image_set.h"
#include "snug/train/data/images/legend.h"
#include "snug/train/data/images/mask_layout.h"

namespace snug::images {

/// Whether masks were painted over pictures as they are stored, or as a viewer turns them by their EXIF orientation.
/// Only a picture on its side tells, by its mask's size. Each is the first such mask by name.
struct MaskTurns {
  std::string as_stored, upright, unknown;
};

/// Image files, each with a mask.
class MaskSet final : public ImageSet {
 public:
  /// Reads every mask, to check it, and adds what it finds to what the folder's other parts hold.
  MaskSet(MaskPairs pairs, Transform transform, std::shared_ptr<BadImages> bad_images, ValSplit split,
          MaskSurvey& survey, MaskTurns& turns);
  /// Once every part has been read. Throws InputError if the turn of some mask is not known.
  void settle(std::shared_ptr<const Legend> legend, const MaskTurns& turns);

  void read(int64_t index, const Sample& sample) const override;
  int64_t classes() const override { return legend_->classes(); }
  std::vector<int64_t> class_counts() const override;
  Bytes working_bytes(int threads) const override;
  void check(const std::vector<Field>& fields) const override;
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override;

  /// Every row of a mask at its own size, as it is stored, with the view of it that a model with these inputs is
  /// scored on. A skipped sample has none.
  void read_whole(int64_t index, const std::vector<Field>& fields,
                  const std::function<void(const View&, int64_t y, std::span<const int64_t> labels)>& take) const;

 private:
  Frame frame_for(const Mask& mask, int64_t index, const Frame& picture) const;
  const Field& labels_in(const std::vector<Field>& fields) const;
  LabelOf labels_for(const Field& field) const;

  FileList masks_;
  std::map<Shade, int64_t> pixels_;
  DecodingBound reading_;
  std::shared_ptr<const Legend> legend_;
  bool masks_upright_ = false;
};

}  // namespace snug::images
