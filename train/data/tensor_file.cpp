#include <algorithm>
#include <functional>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/data/dataset.h"
#include "snug/train/data/token_fields.h"
#include "snug/train/files/safetensors.h"

namespace snug {
namespace {

class TensorFile final : public Dataset {
 public:
  explicit TensorFile(const std::filesystem::path& path)
      : file_(path), inputs_(entry("inputs")), labels_(entry("labels")) {
    if (!inputs_.is_float() && inputs_.shape.size() != 2) {
      reject("'{}': '{}' must hold floats, not {}, unless it is token ids of shape [samples,tokens]", file_.name(),
             inputs_.name, inputs_.dtype);
    }
    if (labels_.is_float()) reject("'{}': 'labels' must hold integers, not {}", file_.name(), labels_.dtype);
    if (inputs_.shape[0] != labels_.shape[0]) {
      reject("'{}' has {} inputs but {} labels", file_.name(), inputs_.shape[0], labels_.shape[0]);
    }
    if (labels_.shape.size() == 2 && labels_.shape[1] > 1) {
      reject("'{}': a sample of 'labels' is [{}], but must be one class number", file_.name(), labels_.shape[1]);
    }
    for (const std::string_view name : {kAttentionMask, kTokenTypes}) {
      const Entry* beside = inputs_.is_float() ? nullptr : find(std::string(name));
      if (beside && beside->shape != inputs_.shape) {
        reject("'{}': '{}' is {}, but the token ids are {}", file_.name(), beside->name, to_string(beside->shape),
               to_string(inputs_.shape));
      }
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
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override {
    visit(file_.name());
  }
  Shape input_shape() const override { return {inputs_.shape.begin() + 1, inputs_.shape.end()}; }

  void read(int64_t index, const Sample& sample) const override {
    for (const Field& field : sample.fields()) {
      if (!find(field.name) && fill_plain_text(sample, field)) continue;
      const Entry& source = entry(field.name);
      if (field.dtype == DType::i64) {
        if (source.is_float() && field.name != kAttentionMask)
          reject("'{}': '{}' must hold integers, not {}", file_.name(), source.name, source.dtype);
        read_field(source, index, field, sample.integers(field.name).data());
      } else {
        if (!source.is_float()) reject("'{}': '{}' must hold floats, not {}", file_.name(), source.name, source.dtype);
        read_field(source, index, field, sample.floats(field.name).data());
      }
    }
  }

 private:
  using Entry = SafetensorsFile::Entry;

  const Entry* find(const std::string& name) const {
    auto found = file_.entries().find(name);
    if (found == file_.entries().end() && name == "inputs") found = file_.entries().find("input_ids");
    if (found == file_.entries().end() && name == kAttentionMask) found = file_.entries().find("mask");
    return found == file_.entries().end() ? nullptr : &found->second;
  }

  const Entry& entry(const std::string& name) const {
    const Entry* found = find(name);
    if (!found) {
      const bool usual = name == "inputs" || name == "labels";
      reject("'{}' has no tensor '{}'; {}", file_.name(), name,
             usual ? "data needs 'inputs' and 'labels'" : "the model takes one");
    }
    if (found->shape.empty() || element_count(found->shape) == 0)
      reject("'{}': '{}' is {}, and holds no samples", file_.name(), found->name, to_string(found->shape));
    return *found;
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
        if ((label < 0 && label != kIgnored) || label >= kMostClasses) {
          reject("'{}' holds the label {}; labels count from 0 to {}, and {} is ignored", file_.name(), label,
                 kMostClasses - 1, kIgnored);
        }
        if (label != kIgnored) visit(label);
      }
    }
  }

  void read_field(const Entry& entry, int64_t index, const Field& field, void* target) const {
    const int64_t count = element_count(field.sample_shape);
    const Shape stored(entry.shape.begin() + 1, entry.shape.end());
    if (entry.shape[0] != size())
      reject("'{}' has {} inputs but {} of '{}'", file_.name(), size(), entry.shape[0], entry.name);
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
