#include "snug/planner/report/refusal.h"

#include <algorithm>

#include "snug/planner/chooser.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

struct WayOut {
  std::string description;
  Request request;
  Bytes minimum_bytes = 0;
};

Model with_halved_images(const Model& model) {
  std::vector<Model> variants = model.variants();
  for (Model& variant : variants) {
    variant = Model([variant](const Scope& root) {
      Graph::of(root).settings.halve_images = true;
      return variant(root);
    });
  }
  return any_of(variants);
}

// A model may be unable to take another size, and only one thread may call it.
void price(std::vector<WayOut>& ways) {
  std::vector<std::unique_ptr<Chooser>> choosers;
  for (const WayOut& way : ways) {
    try {
      choosers.push_back(std::make_unique<Chooser>(way.request));
    } catch (const InputError&) {
      choosers.emplace_back();
    }
  }
  cpu::parallel_for(std::ssize(ways), 1, [&](int64_t i, int64_t /*one*/) {
    ways[i].minimum_bytes = choosers[i] ? choosers[i]->minimum_bytes() : INT64_MAX;
  });
}

std::vector<WayOut> ways_out(const PlanImpl& smallest) {
  std::vector<WayOut> ways;
  const auto offer = [&](const std::string& description) -> PlanOptions& {
    return ways.emplace_back(WayOut{description, smallest.request}).request.options;
  };
  const PlanOptions& options = smallest.request.options;
  const int64_t piece = smallest.step.piece_samples;
  if (!options.recompute) offer("recomputation").recompute = true;
  if (!options.in_place) offer("in-place ops").in_place = true;
  if (!options.offload && smallest.request.device.link_bytes_per_second > 0) offer("offloading").offload = true;
  // Only a limit that the plan comes near can be what holds it up.
  if (const Bytes limit = smallest.request.host_limit();
      smallest.request.may_offload() && smallest.summary.offloaded_bytes + smallest.summary.arena_bytes > limit) {
    const Bytes more = 2 * (limit + smallest.summary.arena_bytes);
    offer(fmt::format("{} of host memory", format_bytes(more))).offload_limit = more;
  }
  if (smallest.request.precision() == DType::f32) offer("FP16").precision = Precision::fp16;
  if (smallest.step.ranks > 1 && options.shard == Shard::never) offer("sharding").shard = Shard::always;
  if (piece > 1 && piece == smallest.request.rank_batch())
    offer(fmt::format("a batch of {}", options.batch / 2)).batch = options.batch / 2;
  if (piece > 2) {
    const int64_t size = std::min<int64_t>(8, piece / 2);
    const std::string effect = smallest.coupling.empty() ? "" : fmt::format(" (changes {})", smallest.coupling);
    PlanOptions& split = offer(fmt::format("micro-batches of {}{}", size, effect));
    split.micro_batch = split.min_micro_batch = size;
  }
  const std::vector<const Slot*> inputs = smallest.step_of(smallest.fullest).slots_of(Role::input);
  const auto image = std::ranges::find_if(inputs, [](const Slot* slot) { return slot->type.rank() == 4; });
  if (image != inputs.end()) {
    const Shape& shape = (*image)->type.shape;
    offer(fmt::format("inputs of {}x{}{}", (shape[2] + 1) / 2, (shape[3] + 1) / 2,
                      smallest.variant_count() > 1 ? ", and every other shape halved too" : ""));
    ways.back().request.model = with_halved_images(smallest.request.model);
  }
  price(ways);
  std::erase_if(ways, [&](const WayOut& way) { return way.minimum_bytes >= smallest.summary.peak_bytes; });
  return ways;
}

}  // namespace

void refuse(const PlanImpl& smallest, Bytes budget) {
  const PlanSummary& summary = smallest.summary;
  const Breakdown& parts = summary.breakdown;
  const std::string host = smallest.request.may_offload()
                               ? fmt::format(" with {} of host memory", format_bytes(smallest.request.host_limit()))
                               : "";
  Bytes states = parts.weights + parts.gradients + parts.optimizer;
  for (const LiveTensor& tensor : smallest.largest_tensors()) states -= tensor.role ? tensor.bytes : 0;
  std::string text = fmt::format(
      "nothing fits in {}{}; the smallest budget that does is {}\n"
      "At that plan's peak:\n  {:>10}  weights, gradients and optimizer state\n  {:>10}  overhead\n",
      format_bytes(budget), host, format_bytes(summary.peak_bytes), format_bytes(states), format_bytes(parts.overhead));
  if (const Bytes data = smallest.request.options.data_bytes;
      data >= parts.overhead / 4 && !smallest.request.device.gpu)
    text += fmt::format("  {:>10}  of that to list and decode the data; fewer threads or smaller pictures take less\n",
                        format_bytes(data));
  for (const LiveTensor& tensor : smallest.largest_tensors()) {
    text += fmt::format("  {:>10}  {}\n", format_bytes(tensor.bytes), tensor.label);
  }
  if (const std::string whole = describe_whole_input(smallest.tiling); !whole.empty()) text += whole + ".\n";
  const std::vector<WayOut> ways = ways_out(smallest);
  if (!ways.empty()) text += "The smallest budget would be:\n";
  for (const WayOut& way : ways)
    text += fmt::format("  {:>10}  with {}\n", format_bytes(way.minimum_bytes), way.description);
  text.pop_back();
  throw BudgetError(text, budget, summary.peak_bytes);
}

}  // namespace snug
