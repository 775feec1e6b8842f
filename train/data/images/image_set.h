#pragma once

#include <mutex>
#include <set>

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

 private:
  std::function<void(const std::string&)> tell_;
  std::mutex mutex_;
  std::set<std::string> told_;
};

/// Image files, decoded as they are read. With no `bad_images`, a bad one is an error.
class ImageSet : public Dataset {
 public:
  ImageSet(FileList files, std::vector<std::string> class_names, Transform transform,
           std::shared_ptr<BadImages> bad_images);

  int64_t size() const override { return files_.size(); }
  void read(int64_t index, const Sample& sample) const override;
  int64_t classes() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }
  std::vector<int64_t> class_counts() const override;
  Bytes working_bytes(int threads) const override;
  Size2 sample_size(int64_t index) const override;

 protected:
  /// Runs `work` for a sample. False if it found a bad file that is to be skipped.
  bool attempt(int64_t index, const std::function<void()>& work) const;

  /// Reads a picture's header, and notes its size and the memory that it needs.
  Frame read_header(int64_t index) const;
  /// Calls `read` for every sample, on several threads, unless the headers have been read already.
  void read_headers_with(const std::function<void(int64_t index)>& read) const;

  FileList files_;
  Transform transform_;

 private:
  void read_headers() const;

  std::vector<std::string> class_names_;
  std::shared_ptr<BadImages> bad_images_;
  mutable std::once_flag scanned_;
  mutable std::mutex mutex_;
  mutable Bytes most_drawing_bytes_ = 0;
  mutable std::vector<std::array<int32_t, 2>> sizes_;  // upright, and 0 for a bad file
};

}  // namespace snug::images
