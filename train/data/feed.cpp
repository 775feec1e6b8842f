#include "snug/train/data/feed.h"

#include <algorithm>
#include <cstring>

#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/layout.h"

namespace snug {

std::vector<Field> fields_of(const StepPlan& plan) {
  std::vector<Field> fields;
  for (const Slot* slot : plan.slots_of(Role::input)) {
    if (slot->name == kPieceInfo || slot->name == kMixShare || slot->name == kMixLabels) continue;
    Field field{slot->name, {slot->type.shape.begin() + 1, slot->type.shape.end()}, slot->type.host_dtype()};
    if (slot->labels) {
      field.classes = slot->labels->classes;
      field.ignored_label = slot->labels->ignored;
    }
    fields.push_back(std::move(field));
  }
  return fields;
}

size_t choose_variant(const Batch& batch, const std::vector<std::vector<Field>>& variants) {
  if (variants.size() == 1) return 0;
  const auto given_shape = [&](const Field& field) {
    const auto entry = batch.find(field.name);
    if (entry == batch.end()) return field.sample_shape;
    const Shape& shape = entry->second.shape();
    return Shape(shape.begin() + (shape.empty() ? 0 : 1), shape.end());
  };
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    if (std::ranges::equal(variants[variant], variants[variant], {}, given_shape, &Field::sample_shape)) return variant;
  }
  std::string given;
  for (const auto& [name, tensor] : batch) given += fmt::format(" '{}' {}", name, to_string(tensor.shape()));
  std::string taken;
  for (const std::vector<Field>& fields : variants) {
    if (!taken.empty()) taken += ", or";
    for (const Field& field : fields) taken += fmt::format(" '{}' {}", field.name, to_string(field.sample_shape));
  }
  reject("the batch has{}, but a sample for the model is{}", given, taken);
}

int64_t check_batch(const Batch& batch, const std::vector<Field>& fields, const StepPlan& plan) {
  std::optional<int64_t> samples;
  for (const Field& field : fields) {
    const auto entry = batch.find(field.name);
    if (entry == batch.end()) reject("the batch lacks the model's input '{}'", field.name);
    const TensorView& tensor = entry->second;
    if (!samples) samples = tensor.shape().empty() ? 1 : tensor.shape()[0];
    Shape expected = field.sample_shape;
    expected.insert(expected.begin(), *samples);
    if (tensor.shape() != expected || tensor.dtype() != field.dtype) {
      reject("the batch's '{}' is {} {}, but the model takes {} {}", field.name, to_string(tensor.dtype()),
             to_string(tensor.shape()), to_string(field.dtype), to_string(expected));
    }
  }
  const int64_t count = samples.value_or(plan.rank_batch());
  const int64_t least = plan.ranks > 1 ? 0 : 1;
  if (count < least || count > plan.rank_batch()) {
    reject("the batch has {} samples, but the plan is for {} to {}{}", count, least, plan.rank_batch(),
           plan.ranks > 1 ? " on each rank" : "");
  }
  return count;
}

Feed::Feed(Backend& backend, const Executor& executor, const PlanImpl& plan, Role role) {
  Bytes end = 0;
  for (size_t variant = 0; variant < plan.variant_count(); ++variant) {
    for (const Slot* slot : slots_.emplace_back(plan.step_of(variant).slots_of(role)))
      end = std::max(end, slot->region().end());
  }
  if (slots_[0].empty()) return;
  const Bytes begin = slots_[0].front()->offset;
  inbox_ = backend.make_inbox(executor.memory({begin, end - begin}));
}

void Feed::send(const Batch& batch, size_t variant, const PieceInfo& piece, const Mix& mix,
                const std::function<void()>& reader) {
  if (!inbox_) return reader();
  std::byte* message = inbox_->open();
  for (const Slot* slot : slots_[variant]) {
    std::byte* target = message + (slot->offset - slots_[variant].front()->offset);
    if (slot->name == kPieceInfo) {
      std::memcpy(target, &piece, sizeof(piece));
      continue;
    }
    if (piece.samples == 0) {
      std::memset(target, 0, slot->type.bytes());
      continue;
    }
    if (slot->name == kMixShare) {
      std::fill_n(reinterpret_cast<float*>(target), slot->type.elements(), mix.share);
      continue;
    }
    const bool of_partner = slot->name == kMixLabels;
    const bool blends = slot->name == "inputs" && mix.share != 1;
    const TensorView& tensor = batch.at(of_partner ? "labels" : slot->name);
    const int64_t sample = entry_elements(slot->type);
    const int64_t samples = slot->type.shape[0];
    // A few large samples go in turn, as `to_storage` shares each among more threads.
    const int64_t grain = sample > samples * kLargeSample ? samples : 1 + (1 << 15) / sample;
    cpu::parallel_for(samples, grain, [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        // Padding repeats a real sample, so that no op meets values that it could not meet anyway.
        const int64_t source = piece.first + (i < piece.samples ? i : 0);
        const std::vector<std::byte> blend = blends ? mix.blend(tensor, source) : std::vector<std::byte>();
        const Bytes at = (of_partner ? mix.partner(source) : source) * sample * size_of(tensor.dtype());
        to_storage(blends ? blend.data() : static_cast<const std::byte*>(tensor.data()) + at, slot->type, 1,
                   target + i * sample * size_of(slot->type.dtype));
      }
    });
  }
  inbox_->send(reader);
}

}  // namespace snug
