#include "snug/train/data/packed_images.h"

#include <algorithm>

#include "snug/train/data/canvas.h"
#include "snug/train/data/hold_out.h"

namespace snug {
namespace {

int64_t classes_of(const PackedImages& images) { return std::max(10, std::ranges::max(images.labels) + 1); }

class PackedSet final : public Dataset {
 public:
  PackedSet(std::shared_ptr<const PackedImages> images, const std::function<bool(int64_t)>& includes,
            const std::vector<std::string>& names, Augment augment, const NormalizeOptions& normalization,
            ValSplit split = {})
      : images_(std::move(images)), augment_(augment), normalization_(normalization), split_(std::move(split)) {
    for (int64_t i = 0; i < std::ssize(images_->labels); ++i) {
      if (includes(i)) members_.push_back(i);
    }
    if (classes_of(*images_) == std::ssize(names)) names_ = names;
  }

  int64_t size() const override { return std::ssize(members_); }
  void read(int64_t index, const Sample& sample) const override {
    images_->draw(members_[index], sample, sample.augments() ? augment_ : Augment::none);
    std::ranges::fill(sample.integers("labels"), images_->labels[members_[index]]);
  }
  int64_t classes() const override { return classes_of(*images_); }
  std::vector<std::string> class_names() const override { return names_; }
  std::vector<int64_t> class_counts() const override {
    std::vector<int64_t> counts(classes());
    for (const int64_t member : members_) ++counts[images_->labels[member]];
    return counts;
  }
  Bytes working_bytes(int threads) const override {
    const Bytes each = images_->held_bytes / std::ssize(images_->labels) + 1 + Bytes{sizeof(members_[0])};
    return Dataset::working_bytes(threads) + size() * each + threads * 256_KiB;
  }
  void check(const std::vector<Field>& fields) const override { expect_pictures_and_labels(fields); }
  Preparation preparation() const override {
    return {Resize::whole, augment_ != Augment::none, split_, normalization_};
  }
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override {
    std::ranges::for_each(images_->files, visit);
  }

 private:
  std::shared_ptr<const PackedImages> images_;
  std::vector<int64_t> members_;
  std::vector<std::string> names_;
  Augment augment_;
  NormalizeOptions normalization_;
  ValSplit split_;
};

}  // namespace

Data packed_data(PackedImages train, PackedImages test, const std::vector<std::string>& names, Augment augment,
                 const ImageOptions& options) {
  check_options(options);
  const auto all = [](int64_t /*index*/) { return true; };
  if (options.val_split == 0) {
    Data data{std::make_shared<PackedSet>(std::make_shared<PackedImages>(std::move(train)), all, names, augment,
                                          options.normalization)};
    if (test.labels.empty()) return data;
    return {data.train,
            std::make_shared<PackedSet>(std::make_shared<PackedImages>(std::move(test)), all, names, Augment::none,
                                        options.normalization),
            true};
  }
  train.files.insert(train.files.end(), test.files.begin(), test.files.end());
  const auto images = std::make_shared<const PackedImages>(std::move(train));
  const HeldOut out = hold_out(
      std::ssize(images->labels), classes_of(*images), [&](int64_t i) { return images->labels[i]; },
      [](int64_t i) { return std::to_string(i); }, options, images->files[0]);
  const auto held = [&](int64_t i) -> bool { return out.held[i]; };
  return {std::make_shared<PackedSet>(images, std::not_fn(held), names, augment, options.normalization, out.split),
          std::make_shared<PackedSet>(images, held, names, Augment::none, options.normalization)};
}

}  // namespace snug
