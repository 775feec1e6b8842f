#include "snug/planner/chooser.h"

#include <cmath>

#include "snug/planner/same_model.h"
#include "snug/planner/verify/verify.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

void check_options(const PlanOptions& options) {
  constexpr int64_t kMaxBatch = 1 << 24;  // labels are counted exactly in FP32
  if (options.batch < 1 || options.batch > kMaxBatch)
    reject("the batch must be 1 to {}, not {}", kMaxBatch, options.batch);
  if (options.micro_batch < 0 || options.min_micro_batch < 0) reject("a micro-batch size cannot be negative");
  if (options.micro_batch > 0 && options.min_micro_batch > options.micro_batch) {
    reject("the least micro-batch, {}, is above the largest, {}", options.min_micro_batch, options.micro_batch);
  }
  if (options.tile < 0) reject("a tile cannot have a side of {}", options.tile);
  if (options.offload_limit.value_or(0) < 0 || options.data_bytes < 0) reject("a number of bytes cannot be negative");
  if (!(options.loss_scale > 0) || !std::isfinite(options.loss_scale)) reject("the loss scale must be positive");
}

// Falling. `exact` says that a split keeps the mathematics.
std::vector<int64_t> micro_batch_sizes(const Request& request, bool exact) {
  const PlanOptions& options = request.options;
  const int64_t batch = request.rank_batch();
  const int64_t fewest = options.micro_batch > 0 ? ceil_div(batch, options.micro_batch) : 1;
  const int64_t least_size = options.min_micro_batch > 0 ? options.min_micro_batch : exact ? 1 : batch;
  const int64_t most = std::max(fewest, batch / least_size);
  // Each split costs a search, and recomputation bridges the gaps between them. Those that keep the mathematics are
  // often the fastest way to save memory, so the first few of them are all tried.
  const auto after = [&](int64_t pieces) {
    return exact && pieces < 6 ? pieces + 1 : exact && pieces == 6 ? 8 : 2 * pieces;
  };
  std::vector<int64_t> sizes;
  for (int64_t pieces = fewest;; pieces = std::min(most, after(pieces))) {
    if (sizes.empty() || ceil_div(batch, pieces) < sizes.back()) sizes.push_back(ceil_div(batch, pieces));
    if (pieces == most) return sizes;
  }
}

void search_together(std::array<Split*, 2> splits) {
  cpu::parallel_for(splits[0] == splits[1] ? 1 : 2, 1, [&](int64_t i, int64_t /*one*/) { splits[i]->search(); });
}

}  // namespace

std::optional<Bytes> fixed_budget(const Budget& budget, const DeviceProfile& device) {
  switch (budget.kind) {
    case Budget::Kind::bytes:
      if (budget.bytes < 1) reject("the budget must be positive, not {}", budget.bytes);
      return budget.bytes;
    case Budget::Kind::share:
      if (!(budget.share > 0 && budget.share <= 1)) reject("a share of the device is 0 to 1, not {}", budget.share);
      return static_cast<Bytes>(budget.share * static_cast<double>(device.total_bytes));
    case Budget::Kind::free: return less_reserve(device.free_bytes);
    default: return std::nullopt;
  }
}

Chooser::Chooser(Request request) : request_(std::move(request)) {
  check_options(request_.options);
  piece_sizes_ = micro_batch_sizes(request_, false);
  const bool exact = split(piece_sizes_.front()).coupling().empty();
  if (exact) piece_sizes_ = micro_batch_sizes(request_, true);
  size_coupling_ = compare_traces(request_, piece_sizes_);
  if (!size_coupling_.empty()) piece_sizes_ = micro_batch_sizes(request_, false);
  input_uses_ = find_input_uses(request_);
  if (request_.may_shard() && !request_.shards()) {
    Request rival = request_;
    rival.options.shard = Shard::always;
    sharded_ = std::make_unique<Chooser>(std::move(rival));
  }

  const std::string obstacle = split(piece_sizes_.back()).obstacle();
  const Bytes image = split(piece_sizes_.back()).image_bytes();
  const Bytes large = request_.options.tile_bytes;
  if (request_.may_choose_strips() && image > 0 && (image >= large || !obstacle.empty())) {
    // Such pictures fill a device one at a time, so strips need only the finest split.
    Request rival = request_;
    rival.strips = Strips::always;
    strips_.emplace(rival, piece_sizes_.back());
  }
  if (!obstacle.empty() && (!strips_ || !strips_->obstacle().empty())) {
    const std::string whole = strips_ ? describe_whole_input(strips_->tiling()) : "";
    reject("{}; {}use a smaller batch or input, or micro-batches", strips_ ? strips_->obstacle() : obstacle,
           whole.empty() ? "" : whole + "; ");
  }
  while (!piece_sizes_.empty() && !split(piece_sizes_.front()).obstacle().empty())
    piece_sizes_.erase(piece_sizes_.begin());
}

Bytes Chooser::minimum_bytes() {
  return std::min(own_minimum_bytes(), sharded_ ? sharded_->minimum_bytes() : INT64_MAX);
}

Bytes Chooser::own_minimum_bytes() {
  const Bytes in_strips = strips_ ? strips_->peak_bytes(strips_->smallest()) : INT64_MAX;
  if (piece_sizes_.empty()) return in_strips;
  Split& finest = split(piece_sizes_.back());
  if (!finest.is_searched()) search_together({&finest, &split(piece_sizes_.front())});
  return std::min(in_strips, finest.peak_bytes(finest.smallest()));
}

Bytes Chooser::fastest_bytes() {
  Split& coarsest = piece_sizes_.empty() ? *strips_ : split(piece_sizes_.front());
  return std::max(
      {own_minimum_bytes(), coarsest.peak_bytes(coarsest.fastest()), sharded_ ? sharded_->fastest_bytes() : 0});
}

PlanImpl Chooser::choose(Bytes budget, bool again) {
  if (!sharded_ || budget < sharded_->minimum_bytes()) return choose_own(budget, again);
  PlanImpl plan = sharded_->choose(budget, again);
  if (budget >= own_minimum_bytes()) {
    PlanImpl own = choose_own(budget, again);
    if (own.summary.step_ms <= plan.summary.step_ms) plan = std::move(own);
  }
  plan.request = request_;
  plan.summary.minimum_budget_bytes = minimum_bytes();
  return plan;
}

PlanImpl Chooser::choose_own(Bytes budget, bool again) {
  Split& whole = piece_sizes_.empty() ? *strips_ : split(request_.rank_batch());
  const Split::Rung unconstrained = whole.fastest();
  const Bytes unconstrained_bytes = whole.peak_bytes(unconstrained);
  Split* best = nullptr;
  Split::Rung best_rung{.seconds = INFINITY};
  const auto promising = [&](const Split& candidate) { return candidate.least_seconds(budget) < best_rung.seconds; };
  for (auto size = piece_sizes_.begin(); size != piece_sizes_.end(); ++size) {
    if (!again) std::erase_if(splits_, [&](const auto& known) { return known.first > *size && &known.second != best; });
    Split& candidate = split(*size);
    if (!promising(candidate)) continue;
    if (!candidate.is_searched()) {
      // The next one is usually needed too, and another core can search it meanwhile.
      const bool more = cpu::thread_count() > 1 && size + 1 != piece_sizes_.end() && promising(split(size[1]));
      search_together({&candidate, more ? &split(size[1]) : &candidate});
    }
    const std::optional<Split::Rung> rung = candidate.fastest_within(budget, best_rung.seconds);
    if (!rung) continue;
    best = &candidate;
    best_rung = *rung;
    if (size == piece_sizes_.begin() && rung->seconds <= candidate.fastest().seconds) break;  // nothing was given up
  }
  if (const auto rung = strips_ ? strips_->fastest_within(budget, best_rung.seconds) : std::nullopt) {
    best = &*strips_;
    best_rung = *rung;
  }
  if (!best) fail("no plan fits {}, although the minimum is {}", format_bytes(budget), format_bytes(minimum_bytes()));

  PlanImpl plan = best->make_plan(best_rung);
  plan.request = request_;
  plan.input_uses = input_uses_;
  plan.strips_for_budget = strips_ && best == &*strips_ && !piece_sizes_.empty();
  plan.summary.bit_equal &= !plan.strips_for_budget;
  if (strips_) plan.tiling = strips_->tiling();
  if (plan.coupling.empty()) plan.coupling = size_coupling_;
  plan.summary.budget_bytes = budget;
  plan.summary.minimum_budget_bytes = minimum_bytes();
  plan.summary.unconstrained_peak_bytes = unconstrained_bytes;
  plan.unconstrained_ms = 1e3 * unconstrained.seconds;
  verify(plan.step, request_.device, budget - plan.summary.breakdown.overhead, plan.other_steps);
  return plan;
}

Split& Chooser::split(int64_t piece_samples) {
  return splits_.try_emplace(piece_samples, request_, piece_samples).first->second;
}

}  // namespace snug
