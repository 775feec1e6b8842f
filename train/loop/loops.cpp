#include "snug/train/loop/loops.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "snug/planner/plan_impl.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/device_impl.h"
#include "snug/train/data/boxes/locations.h"
#include "snug/train/data/data_checks.h"
#include "snug/train/data/feed.h"
#include "snug/train/data/images/mask_set.h"
#include "snug/train/data/token_fields.h"
#include "snug/train/loop/box_score.h"
#include "snug/train/loop/confusion.h"
#include "snug/train/loop/step_queue.h"

namespace snug {
namespace {

// The input "labels", if the output "logits" has a score for each class of each of them.
const Field* scored_labels(const Trainer& trainer) {
  const auto labels = std::ranges::find(trainer.fields(), "labels", &Field::name);
  const Slot* logits = PlanImpl::of(trainer.plan()).step.find(Role::output, "logits");
  if (labels == trainer.fields().end() || !logits) return nullptr;
  Shape expected{PlanImpl::of(trainer.plan()).step.rank_batch(), labels->classes};
  expected.insert(expected.end(), labels->sample_shape.begin(), labels->sample_shape.end());
  return logits->type.shape == expected ? &*labels : nullptr;
}

// Thin structures are lost when a mask is shrunk to the model's input, so each is read again at its own size.
void tally_masks(const images::MaskSet& masks, const Trainer& trainer, const Batch& batch,
                 const std::vector<int64_t>& indices, const Array& logits, Confusion& confusion) {
  std::vector<std::vector<Field>> variants(trainer.variant_count());
  for (size_t variant = 0; variant < variants.size(); ++variant) variants[variant] = trainer.fields(variant);
  const std::vector<Field>& fields = variants[choose_variant(batch, variants)];
  const int64_t ignored = std::ranges::find(fields, "labels", &Field::name)->ignored_label;
  const int64_t grain = may_read_in_parallel(masks, trainer) ? 1 : std::ssize(indices) + 1;
  std::mutex mutex;
  cpu::parallel_for(std::ssize(indices), grain, [&](int64_t first, int64_t count) {
    Confusion own;
    for (int64_t i = first; i < first + count; ++i) {
      MaskTally rows(logits, i, ignored, own);
      masks.read_whole(indices[i], fields, std::bind_front(&MaskTally::add_row, &rows));
    }
    const std::lock_guard lock(mutex);
    for (const auto& [pair, pixels] : own) confusion[pair] += pixels;
  });
}

void tally_boxes(const BoxSet& set, const Batch& batch, const std::vector<int64_t>& indices, const Evaluation& result,
                 BoxScore& score) {
  const Shape& input = batch.at("inputs").shape();
  const DetectionOptions options{.resize = set.preparation().resize.value_or(Resize::pad)};
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int64_t index = indices[i];
    if (set.is_skipped(index)) continue;
    score.add(index, detected_boxes(result.outputs, i, {input[2], input[3]}, set.sample_size(index), options),
              set.boxes[index]);
  }
}

void add_precisions(BoxScore& score, int64_t classes, Metrics& metrics) {
  metrics.average_precision = score.precisions(classes);
  std::vector<double> present = metrics.average_precision;
  std::erase_if(present, [](double precision) { return std::isnan(precision); });
  metrics.map =
      std::accumulate(present.begin(), present.end(), 0.0) / std::max(1.0, static_cast<double>(present.size()));
}

Confusion merge(Peers& peers, const Confusion& own) {
  if (peers.size() == 1) return own;
  Confusion total;
  for (const std::string& text : peers.exchange("scoring", nlohmann::json(own).dump())) {
    for (const auto& [pair, count] : nlohmann::json::parse(text).get<Confusion>()) total[pair] += count;
  }
  return total;
}

template <typename Number>
Number add_up(Peers& peers, Number own) {
  const std::vector<Number> terms = peers.gather("scoring", own);
  return std::accumulate(terms.begin(), terms.end(), Number{});
}

}  // namespace

TrainingTime train(Trainer& trainer, Loader& batches, const std::function<void(int64_t, const Step&)>& on_step) {
  StepQueue queue(trainer, on_step);
  try {
    for (const Batch& batch : batches) queue.push(batch);
    queue.drain();
  } catch (const std::exception&) {
    std::rethrow_exception(peers_of(trainer.device()).share(std::current_exception()));
  }
  return queue.time();
}

Metrics evaluate(Trainer& trainer, std::shared_ptr<const Dataset> data, const std::function<void(int64_t)>& on_batch) {
  const Field* labels = scored_labels(trainer);
  const auto boxes = std::dynamic_pointer_cast<const BoxSet>(data);
  BoxScore box_score;
  Confusion confusion;
  double loss = 0;
  double shares = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t done = 0;
  Peers& peers = peers_of(trainer.device());
  try {
    const auto* masks = dynamic_cast<const images::MaskSet*>(data.get());
    Loader loader(std::move(data), trainer, {.shuffle = false, .first_batch = 0, .augment = false});
    for (const Batch& batch : loader) {
      const Evaluation result = trainer.evaluate(batch);
      int64_t counted = batch.begin()->second.shape()[0];
      if (labels) {
        const Array& logits = result.outputs.at("logits");
        const std::span given(static_cast<const int64_t*>(batch.at("labels").data()),
                              element_count(batch.at("labels").shape()));
        counted = std::ssize(given) - std::ranges::count(given, labels->ignored_label);
        if (masks) {
          tally_masks(*masks, trainer, batch, loader.indices(), logits, confusion);
        } else {
          tally(logits, given.data(), labels->ignored_label, confusion);
        }
      }
      if (boxes) tally_boxes(*boxes, batch, loader.indices(), result, box_score);
      // A loss and its denominator are the whole batch's on every rank.
      const double denominator = result.denominator.value_or(-1);
      const double share = denominator >= 0 ? denominator / peers.size() : static_cast<double>(counted);
      loss += result.loss * share;
      shares += share;
      samples += counted;
      tokens += counted_tokens(batch);
      if (on_batch) on_batch(++done);
    }
  } catch (const std::exception&) {
    std::rethrow_exception(peers.share(std::current_exception()));
  }
  loss = add_up(peers, loss);
  shares = add_up(peers, shares);
  samples = add_up(peers, samples);
  Metrics metrics =
      metrics_of(merge(peers, confusion), labels ? labels->classes : 0, shares > 0 ? loss / shares : loss);
  if (!labels) metrics.samples = samples;
  metrics.tokens = add_up(peers, tokens);
  metrics.per_pixel = labels && !labels->sample_shape.empty();
  if (boxes) {
    box_score.merge(peers);
    add_precisions(box_score, boxes->classes(), metrics);
  }
  return metrics;
}

}  // namespace snug
