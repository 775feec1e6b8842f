#pragma once

#include <mutex>
#include <set>

#include "snug/train/data/images/decoding_memory.h"
#include "snug/train/data/images/file_list.h"
#include "snug/train/data/images/view.h"

namespace snug::images {

/// Tells the user's function of each bad file once, and of one at a time.
class BadImages {
 public:
  explicit BadImages(std::function<void(const std::string&)> tell) : tell_(std::move(tell)) {}
  static std::shared_ptr<BadImages> of(const ImageOptions& options) {
    return options.on_bad_image ? std::make_shared<BadImages>(options.on_bad_image) : nullptr;
  }
  void report(const std::filesystem::path& path, const std::string& message);
  bool contains(const std::filesystem::path& path);

 private:
  std::function<void(const std::string&)> tell_;
  std::mutex mutex_;
  std::set<std::string> told_;
};

/// Image files, decoded as they are read. With no `bad_images`, a bad one is an error.
class ImageSet : public Dataset {
 public:
  ImageSet(FileList files, std::vector<std::string> class_names, Transform transform,
           std::shared_ptr<BadImages> bad_images, ValSplit split = {});

  int64_t size() const override { return files_.size(); }
  void read(int64_t index, const Sample& sample) const override;
  int64_t classes() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }
  std::vector<int64_t> class_counts() const override;
  Bytes working_bytes(int threads) const override;
  Size2 sample_size(int64_t index) const override;
  void check(const std::vector<Field>& fields) const override;
  Preparation preparation() const override;
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override;

 protected:
  /// Runs `work` for a sample. False if it found a bad file that is to be skipped.
  bool attempt(int64_t index, const std::function<void()>& work) const;
  bool is_skipped(int64_t index) const { return bad_images_ && bad_images_->contains(files_.path(index)); }

  /// Reads every picture's header once, on several threads, and hands each good one to `also`, which may find it bad.
  void read_headers(const std::function<void(int64_t index, const Frame& frame)>& also = {}) const;
  /// As the header gave it; of no size for a bad file.
  Frame frame_of(int64_t index) const;
  /// Throws for the first bad header, unless such files are skipped and others are left.
  void check_headers() const;
  void check_depth(const std::vector<Field>& fields) const;
  /// For a model with these inputs.
  Transform transform_for(const std::vector<Field>& fields, bool augments) const;

  FileList files_;
  std::vector<std::string> class_names_;

 private:
  struct Header {
    int32_t height = 0;  // as stored
    int32_t width = 0;
    uint8_t orientation = 1;
    uint8_t bits = 0;
  };

  Transform transform_;
  std::shared_ptr<BadImages> bad_images_;
  ValSplit split_;
  mutable std::once_flag scanned_;
  mutable std::once_flag depth_checked_;
  mutable std::optional<std::string> lost_in_bytes_;
  mutable std::vector<Header> headers_;
  mutable DecodingBound drawing_;
  mutable int64_t bad_headers_ = 0;
  mutable std::pair<int64_t, std::string> first_bad_{INT64_MAX, ""};  // its index, and what is wrong
};

}  // namespace snug::images
