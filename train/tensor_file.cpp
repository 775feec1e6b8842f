#include <algorithm>
#include <functional>

#include "snug/runtime/fail.h"
#include "snug/train/dataset.h"
#include "snug/train/safetensors.h"

namespace snug {
namespace {

class TensorFile final : public Dataset {
 public:
  explicit TensorFile(const std::filesystem::path& path)
      : file_(path), inputs_(entry("inputs")), labels_(entry("labels")) {
    if (!inputs_.is_float()) reject("'{}': 'inputs' must hold floats, not {}", file_.name(), inputs_.dtype);
    if (labels_.is_float()) reject("'{}': 'labels' must hold integers, not {}", file_.name(), labels_.dtype);
    if (inputs_.shape[0] != labels_.shape[0]) {
      reject("'{}' has {} inputs but {} labels", file_.name(), inputs_.shape[0], labels_.shape[0]);
    }
    if (labels_.shape.size() == 2 && labels_.shape[1] > 1) {
      reject("'{}': a sample of 'labels' is [{}], but must be one class number", file_.name(), labels_.shape[1]);
    }
    for_each_label([&](int64_t label) { classes_ = std::max(classes_, label + 1); });
  }

  int64_t size() const override { return inputs_.shape[0]; }
  int64_t classes() const override { return classes_; }
  std::vector<int64_t> class_counts() const override {
    std::vector<int64_t> counts(classes_);
    for_each_label([&](int64_t label) { ++counts[label]; });
    return counts;
  }
  Shape input_shape() const override { return {inputs_.shape.begin() + 1, inputs_.shape.end()}; }

  void read(int64_t index, const Sample& sample) const override {
    read_field(inputs_, index, sample.field("inputs"), sample.floats("inputs").data());
    read_field(labels_, index, sample.field("labels"), sample.integers("labels").data());
  }

 private:
  using Entry = SafetensorsFile::Entry;

  const Entry& entry(const std::string& name) const {
    const auto found = file_.entries().find(name);
    if (found == file_.entries().end())
      reject("'{}' has no tensor '{}'; data needs 'inputs' and 'labels'", file_.name(), name);
    const Shape& shape = found->second.shape;
    if (shape.empty() || element_count(shape) == 0)
      reject("'{}': '{}' is {}, and holds no samples", file_.name(), name, to_string(shape));
    return found->second;
  }

  // Leaves out the ignored ones.
  void for_each_label(const std::function<void(int64_t)>& visit) const {
    constexpr int64_t kIgnored = -100;
    const int64_t total = element_count(labels_.shape);
    std::vector<int64_t> labels;
    for (int64_t first = 0; first < total; first += std::ssize(labels)) {
      labels.resize(std::min<int64_t>(total - first, 1 << 16));
      file_.read(labels_, first, std::ssize(labels), labels.data(), DType::i64);
      for (const int64_t label : labels) {
        if ((label < 0 && label != kIgnored) || label >= INT32_MAX) {
          reject("'{}' holds the label {}; labels count from 0, and {} is ignored", file_.name(), label, kIgnored);
        }
        if (label != kIgnored) visit(label);
      }
    }
  }

  void read_field(const Entry& entry, int64_t index, const Field& field, void* target) const {
    const int64_t count = element_count(field.sample_shape);
    const Shape stored(entry.shape.begin() + 1, entry.shape.end());
    // A column of labels, [N,1], is as good as [N].
    if (stored != field.sample_shape && !(count == 1 && element_count(stored) == 1)) {
      reject("'{}': a sample of '{}' is {}, but the model takes {}", file_.name(), entry.name, to_string(stored),
             to_string(field.sample_shape));
    }
    file_.read(entry, index * count, count, target, field.dtype);
  }

  SafetensorsFile file_;
  const Entry& inputs_;
  const Entry& labels_;
  int64_t classes_ = 0;
};

}  // namespace

Data tensor_file(const std::filesystem::path& path) { return {std::make_shared<TensorFile>(path), nullptr}; }

}  // namespace snug
