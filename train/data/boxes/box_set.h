#pragma once

#include "snug/train/data/boxes.h"
#include "snug/train/data/images/image_set.h"

namespace snug {

struct TrueBox {
  Box box;
  /// A crowd is not trained on, and whatever is found in it counts neither for nor against.
  bool crowd = false;
};

/// Image files, each with its boxes.
class BoxSet final : public images::ImageSet {
 public:
  using ImageSet::frame_of;
  using ImageSet::is_skipped;

  BoxSet(images::FileList files, std::vector<std::string> class_names, images::Transform transform,
         std::shared_ptr<images::BadImages> bad_images, ValSplit split, std::filesystem::path source)
      : ImageSet(std::move(files), std::move(class_names), transform, std::move(bad_images), std::move(split)),
        boxes(files_.size()),
        source_(std::move(source)) {}

  void read(int64_t index, const Sample& sample) const override;
  std::vector<int64_t> class_counts() const override { return {}; }
  Bytes working_bytes(int threads) const override;
  void check(const std::vector<Field>& fields) const override;
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override;

  /// By picture, in its upright pixels.
  std::vector<std::vector<TrueBox>> boxes;
  /// What the annotations took to read. The allocator may keep it.
  Bytes reading_bytes = 0;

 private:
  std::filesystem::path source_;
};

}  // namespace snug
