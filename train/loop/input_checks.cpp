#include "snug/train/loop/input_checks.h"

#include <algorithm>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/layout.h"

namespace snug {
namespace {

[[noreturn]] void refuse_label(const std::string& name, int64_t label, const LabelRule& rule, size_t place) {
  const auto [classes, ignored] = rule.range;
  const std::string where = rule.elements.empty() ? "" : fmt::format(" as element {} of a sample", place);
  if (ignored >= 0 && ignored < classes)
    reject("'{}' holds {}{}, but the model takes only 0 to {}", name, label, where, classes - 1);
  reject("'{}' holds the label {}{}, but the model has {} classes (0 to {}; {} is ignored)", name, label, where,
         classes, classes - 1, ignored);
}

struct Bounds {
  int64_t low = INT64_MAX;
  int64_t high = INT64_MIN;
};

// One quick pass settles most checks of a mask of millions of labels.
Bounds bounds_of(std::span<const int64_t> values) {
  std::vector<Bounds> parts(ceil_div(std::ssize(values), kLargeSample));
  cpu::parallel_for(std::ssize(values), kLargeSample, [&](int64_t first, int64_t count) {
    Bounds own;
    for (const int64_t value : values.subspan(first, count))
      own = {std::min(own.low, value), std::max(own.high, value)};
    parts[first / kLargeSample] = own;
  });
  Bounds all;
  for (const Bounds& part : parts) all = {std::min(all.low, part.low), std::max(all.high, part.high)};
  return all;
}

void check_labels(const std::string& name, std::span<const int64_t> labels, Bounds bounds,
                  const std::vector<LabelRule>& rules) {
  for (const LabelRule& rule : rules) {
    if (bounds.low >= 0 && bounds.high < rule.range.classes) continue;
    for (size_t i = 0; i < labels.size(); ++i) {
      const int64_t label = labels[i];
      if ((label >= 0 && label < rule.range.classes) || label == rule.range.ignored) continue;
      const size_t place = rule.elements.empty() ? 0 : i % rule.elements.size();
      if (!rule.elements.empty() && !rule.elements[place]) continue;
      const auto ignores = [&](const LabelRule& other) { return !other.lenient && other.range.ignored == label; };
      if (!rule.lenient || std::ranges::none_of(rules, ignores)) refuse_label(name, label, rule, place);
    }
  }
}

}  // namespace

void check_integers(const Batch& batch, const std::vector<Field>& fields, const InputUses& uses) {
  for (const Field& field : fields) {
    if (field.dtype != DType::i64) continue;
    const TensorView& tensor = batch.at(field.name);
    const std::span values(static_cast<const int64_t*>(tensor.data()), element_count(tensor.shape()));
    const Bounds bounds = bounds_of(values);
    if (const auto rules = uses.labels.find(field.name); rules != uses.labels.end())
      check_labels(field.name, values, bounds, rules->second);
    if (bounds.low < INT32_MIN || bounds.high > INT32_MAX) {
      reject("'{}' holds {}, but integers have 32 bits on the device ({} to {}); give such numbers as floats",
             field.name, bounds.high > INT32_MAX ? bounds.high : bounds.low, INT32_MIN, INT32_MAX);
    }
  }
}

FilledBatch::FilledBatch(Batch given, const std::vector<Field>& fields, const InputUses& uses)
    : batch(std::move(given)) {
  const auto present = std::ranges::find_if(fields, [&](const Field& field) { return batch.contains(field.name); });
  if (present == fields.end() || batch.at(present->name).shape().empty()) return;
  const int64_t samples = batch.at(present->name).shape()[0];
  for (const Field& field : fields) {
    if (batch.contains(field.name)) continue;
    std::set<std::string> readers;
    for (const auto& [output, sources] : uses.sources) {
      if (sources.contains(field.name)) readers.insert(output);
    }
    const bool dispensable = readers.empty() || (field.name == "labels" && readers.size() < uses.sources.size());
    if (!dispensable) continue;  // the batch's check will name it
    meaningless.merge(readers);
    Shape shape = field.sample_shape;
    shape.insert(shape.begin(), samples);
    const auto fill = [&]<typename T>(T zero) {
      const auto values = std::make_shared<std::vector<T>>(element_count(shape), zero);
      zeros_.push_back(values);
      batch.emplace(field.name, TensorView(*values, shape));
    };
    field.dtype == DType::f32 ? fill(float{}) : field.dtype == DType::i64 ? fill(int64_t{}) : fill(uint8_t{});
  }
}

}  // namespace snug
