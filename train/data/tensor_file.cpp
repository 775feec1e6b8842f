#include "snug/train/data/tensor_file.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/ir/limits.h"
#include "snug/train/data/row_set.h"
#include "snug/train/data/token_fields.h"
#include "snug/train/files/json_input.h"

namespace snug {
namespace {

constexpr const char* kHeldOutPrefix = "held_out.";

class TensorFile final : public RowSet {
 public:
  TensorFile(std::shared_ptr<const SafetensorsFile> file, std::string prefix, bool may_lack = false)
      : file_(std::move(file)), prefix_(std::move(prefix)), may_lack_(may_lack), lead_(&choose_lead()) {
    const Entry* labels = find("labels");
    if (labels && !may_lack_) count_classes(*labels);
    if (!may_lack_ && file_->metadata().contains("class_names")) read_class_names();
  }

  int64_t size() const override { return rows_.empty() ? lead_->shape[0] : std::ssize(rows_); }
  int64_t classes() const override { return classes_; }
  std::vector<std::string> class_names() const override { return names_; }
  std::vector<int64_t> class_counts() const override {
    const Entry* labels = find("labels");
    if (!labels || labels->is_float()) return {};
    std::vector<int64_t> counts(classes_);
    const int64_t each = element_count(labels->shape) / labels->shape[0];
    for_each_value<int64_t>(*labels, [&](int64_t place, int64_t label) {
      if (label >= 0 && has_row(place / each)) ++counts[label];
    });
    return counts;
  }
  void for_each_file(const std::function<void(const std::filesystem::path&)>& visit) const override {
    visit(file_->name());
  }
  Shape input_shape() const override { return find("inputs") ? sample_shape_of(*lead_) : Shape(); }
  Bytes working_bytes(int threads) const override {
    return Dataset::working_bytes(threads) + std::ssize(rows_) * Bytes{sizeof(int64_t)};
  }
  Preparation preparation() const override { return {.split = split_}; }

  void check(const std::vector<Field>& fields) const override {
    for (const Field& field : fields) {
      if (const Entry* source = source_of(field)) check_values(*source, field);
    }
  }

  void read(int64_t index, const Sample& sample) const override {
    for (const Field& field : sample.fields()) {
      const Entry* source = source_of(field);
      if (!source) {
        fill_plain_text(sample, field);
        continue;
      }
      void* target = field.dtype == DType::i64  ? static_cast<void*>(sample.integers(field.name).data())
                     : field.dtype == DType::u8 ? static_cast<void*>(sample.bytes(field.name).data())
                                                : sample.floats(field.name).data();
      const int64_t count = element_count(field.sample_shape);
      file_->read(*source, row_of(index) * count, count, target, field.dtype);
    }
  }

  uint64_t row_key(int64_t index) const override { return key_in(*file_, *lead_, row_of(index)); }

  std::string find_non_finite(const std::vector<Field>& fields) const override {
    std::string found;
    for (const Field& field : fields) {
      const Entry* source = source_of(field);
      if (!source || !source->is_float() || !found.empty()) continue;
      const int64_t each = element_count(field.sample_shape);
      for_each_value<float>(*source, [&](int64_t place, float value) {
        if (!std::isfinite(value) && found.empty() && has_row(place / each))
          found = fmt::format("'{}' holds {} in row {} of '{}'", file_->name(), value, place / each, source->name);
      });
    }
    return found;
  }

  bool holds(const std::string& input) const { return find(input) || input == kAttentionMask || input == kTokenTypes; }

  /// Each class is split by itself, if there is one label for each sample.
  Data split(const ValSplit& asked) const {
    const Entry* labels = find("labels");
    const bool by_class = labels && !labels->is_float() && element_count(labels->shape) == size() &&
                          least_label_ >= 0 && classes_ > 0 && size() >= 2 * classes_;
    std::vector<int64_t> classes(size());
    if (by_class) file_->read(*labels, 0, size(), classes.data(), DType::i64);
    const HeldOut out = hold_out_rows(
        by_class ? classes_ : 1, [&](int64_t i) { return std::max<int64_t>(0, classes[i]); }, asked, file_->name());
    const auto train = std::make_shared<TensorFile>(*this);
    const auto held = std::make_shared<TensorFile>(*this);
    for (int64_t i = 0; i < size(); ++i) (out.held[i] ? held : train)->rows_.push_back(i);
    train->split_ = out.split;
    return {train, held};
  }

 private:
  using Entry = SafetensorsFile::Entry;

  int64_t row_of(int64_t index) const { return rows_.empty() ? index : rows_[index]; }
  bool has_row(int64_t row) const { return rows_.empty() || std::ranges::binary_search(rows_, row); }

  static Shape sample_shape_of(const Entry& entry) { return {entry.shape.begin() + 1, entry.shape.end()}; }

  const Entry* find(const std::string& name) const {
    const char* alias = name == "inputs"         ? "input_ids"
                        : name == "input_ids"    ? "inputs"
                        : name == kAttentionMask ? "mask"
                                                 : "";
    auto found = file_->entries().find(prefix_ + name);
    if (found == file_->entries().end() && *alias) found = file_->entries().find(prefix_ + alias);
    if (found == file_->entries().end()) return nullptr;
    const Entry& entry = found->second;
    if (entry.shape.empty() || element_count(entry.shape) == 0)
      reject("'{}': '{}' is {}, and holds no samples", file_->name(), entry.name, to_string(entry.shape));
    return &entry;
  }

  // The tensor that says how many samples there are.
  const Entry& choose_lead() const {
    const Entry* lead = find("inputs");
    if (lead) return *lead;
    for (const auto& [name, entry] : file_->entries()) {
      if (name.starts_with(kHeldOutPrefix) == prefix_.empty() || entry.shape.empty()) continue;
      if (!lead || element_count(entry.shape) > element_count(lead->shape)) lead = &entry;
    }
    if (!lead || element_count(lead->shape) == 0) reject("'{}' holds no samples", file_->name());
    return *lead;
  }

  // Floats are the targets of regression, or several labels for each sample, and need an output each.
  void count_classes(const Entry& labels) {
    constexpr int64_t kIgnored = -100;
    if (labels.is_float()) {
      classes_ = labels.shape.size() == 2 ? labels.shape[1] : 0;
      return;
    }
    for_each_value<int64_t>(labels, [&](int64_t /*place*/, int64_t label) {
      if (label >= kMostClasses) refuse_label(label, kIgnored);
      if (label != kIgnored) least_label_ = std::min(least_label_, label);
      classes_ = std::max(classes_, label + 1);
    });
  }

  [[noreturn]] void refuse_label(int64_t label, int64_t ignored) const {
    reject("'{}' holds the label {}; labels count from 0 to {}, and {} is ignored", file_->name(), label,
           kMostClasses - 1, ignored);
  }

  void read_class_names() {
    names_ = read_json(file_->metadata().at("class_names"),
                       fmt::format("'{}': its 'class_names' are not a JSON list of names", file_->name()),
                       [](const nlohmann::json& list) { return list.get<std::vector<std::string>>(); });
    if (std::ssize(names_) < classes_)
      reject("'{}' has labels up to {}, but names only {} classes", file_->name(), classes_ - 1, names_.size());
    classes_ = std::ssize(names_);
  }

  template <typename Number>
  void for_each_value(const Entry& entry, const std::function<void(int64_t place, Number)>& visit) const {
    const int64_t total = element_count(entry.shape);
    std::vector<Number> values;
    for (int64_t first = 0; first < total; first += std::ssize(values)) {
      values.resize(std::min<int64_t>(total - first, 1 << 16));
      file_->read(entry, first, std::ssize(values), values.data(),
                  std::is_integral_v<Number> ? DType::i64 : DType::f32);
      for (int64_t i = 0; i < std::ssize(values); ++i) visit(first + i, values[i]);
    }
  }

  // Null for one that may be absent.
  const Entry* source_of(const Field& field) const {
    const Entry* entry = find(field.name);
    const bool beside_tokens = field.dtype == DType::i64 && (field.name == kAttentionMask || field.name == kTokenTypes);
    if (!entry && (beside_tokens || may_lack_)) return nullptr;
    if (!entry) reject("'{}' has no tensor '{}{}'; the model takes one", file_->name(), prefix_, field.name);
    if (beside_tokens && find("inputs") && entry->shape != lead_->shape) {
      reject("'{}': '{}' is {}, but the token ids are {}", file_->name(), entry->name, to_string(entry->shape),
             to_string(lead_->shape));
    }
    if (entry->shape[0] != lead_->shape[0])
      reject("'{}' has {} {} but {} {}", file_->name(), lead_->shape[0], lead_->name, entry->shape[0], entry->name);
    const Shape stored = sample_shape_of(*entry);
    const Shape& taken = field.sample_shape;
    // A column, [N,1], is as good as [N].
    if (stored != taken && !(element_count(taken) == 1 && element_count(stored) == 1)) {
      reject("'{}': a sample of '{}' is {}, but the model takes {}{}", file_->name(), entry->name, to_string(stored),
             to_string(taken), taken.size() == 3 && taken[0] == 3 ? "; images are [3,height,width]" : "");
    }
    return entry;
  }

  // Any conversion that keeps the numbers is made.
  void check_values(const Entry& entry, const Field& field) const {
    const auto refuse = [&](const char* kind) {
      reject("'{}': '{}' must hold {}, not {}", file_->name(), entry.name, kind, entry.dtype);
    };
    if (field.dtype == DType::i64 && entry.is_float() && field.name != kAttentionMask) refuse("integers");
    if (field.dtype == DType::i64 && field.name == kAttentionMask && entry.is_float()) {
      for_each_value<float>(entry, [&](int64_t /*place*/, float value) {
        if (!(value >= 0))
          reject("'{}': '{}' holds {}, but must be 1 for a token and 0 for padding", file_->name(), entry.name, value);
      });
    }
    if (field.dtype == DType::u8 && entry.dtype != "U8" && entry.dtype != "BOOL") refuse("bytes");
    const bool photos = field.name == "inputs" && entry.shape.size() == 4 && entry.shape[1] == 3;
    if (field.dtype == DType::f32 && photos && entry.dtype == "U8") refuse("floats that are normalised for the model");
    if (field.name == "labels" && field.classes > 0 && least_label_ < 0 && least_label_ != field.ignored_label)
      refuse_label(least_label_, field.ignored_label);
  }

  std::shared_ptr<const SafetensorsFile> file_;
  std::string prefix_;
  bool may_lack_;
  const Entry* lead_;
  std::vector<int64_t> rows_;  // empty for all
  int64_t classes_ = 0;
  int64_t least_label_ = 0;
  std::vector<std::string> names_;
  ValSplit split_;
};

}  // namespace

Data tensor_file(const std::filesystem::path& path, const ValSplit& split) {
  const auto file = std::make_shared<const SafetensorsFile>(path);
  const auto train = std::make_shared<TensorFile>(file, "");
  if (std::ranges::any_of(file->entries(), [](const auto& named) { return named.first.starts_with(kHeldOutPrefix); }))
    return {train, std::make_shared<TensorFile>(file, kHeldOutPrefix)};
  return split.share == 0 ? Data{train} : train->split(split);
}

TensorInputs tensor_inputs(const std::filesystem::path& path) {
  const auto samples = std::make_shared<TensorFile>(std::make_shared<const SafetensorsFile>(path), "", true);
  return {samples, [samples](const std::string& input) { return samples->holds(input); }};
}

}  // namespace snug
