#include "snug/planner/chooser.h"

#include <cmath>
#include <future>

#include "snug/planner/cost_model.h"
#include "snug/planner/passes/passes.h"
#include "snug/planner/verify/verify.h"
#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr double kFarBehind = 1.15;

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

// The error is the first job's that fails, whichever thread is faster.
void side_by_side(const std::vector<std::function<void()>>& jobs) {
  std::vector<std::future<void>> results(jobs.size());
  cpu::parallel_for(std::ssize(jobs), 1, [&](int64_t i, int64_t /*one*/) {
    (results[i] = std::async(std::launch::deferred, jobs[i])).wait();
  });
  for (std::future<void>& result : results) result.get();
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
  std::map<int64_t, std::vector<StepGraphs>> ends;
  const std::vector<StepGraphs>& coarsest = ends[piece_sizes_.front()] = trace_steps(request_, piece_sizes_.front());
  const bool exact = std::ranges::all_of(coarsest, &std::string::empty, &StepGraphs::coupling);
  traces_.emplace(request_);
  std::vector<int64_t> compared = piece_sizes_;
  if (exact) compared.push_back(micro_batch_sizes(request_, true).back());
  for (const int64_t size : compared) {
    if (size_coupling_.empty()) size_coupling_ = traces_->difference_at(size);
  }
  if (exact && size_coupling_.empty()) piece_sizes_ = micro_batch_sizes(request_, true);
  ends.try_emplace(piece_sizes_.back());
  compile(std::move(ends));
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
  while (!piece_sizes_.empty() && !(may_split(piece_sizes_[0]) && split(piece_sizes_[0]).obstacle().empty()))
    piece_sizes_.erase(piece_sizes_.begin());
}

void Chooser::search_ahead(std::optional<Bytes> budget) {
  if (piece_sizes_.empty() || cpu::thread_count() == 1) return;
  Split& coarsest = split(piece_sizes_.front());
  Split& finest = split(piece_sizes_.back());
  std::vector<std::function<void()>> jobs;
  if (strips_) jobs.emplace_back([&] { strips_->smallest(); });
  if (&finest != &coarsest) jobs.emplace_back([&] { finest.smallest(); });
  jobs.emplace_back([&] {
    if (budget) coarsest.best_within(*budget, INFINITY);
    coarsest.peak_bytes(coarsest.fastest());
  });
  side_by_side(jobs);
}

Bytes Chooser::minimum_bytes() {
  return std::min(own_minimum_bytes(), sharded_ ? sharded_->minimum_bytes() : INT64_MAX);
}

Bytes Chooser::own_minimum_bytes() {
  if (own_minimum_) return *own_minimum_;
  Bytes least = strips_ ? strips_->peak_bytes(strips_->smallest()) : INT64_MAX;
  if (Split* finest = piece_sizes_.empty() ? nullptr : &split(piece_sizes_.back());
      finest && finest->least_price(least) < INFINITY)
    least = std::min(least, finest->peak_bytes(finest->smallest()));
  return own_minimum_.emplace(least);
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
    const auto price = [&](const PlanSummary& one) {
      return price_of(one.step_ms, one.offloaded_bytes, request_.device);
    };
    if (price(own.summary) <= price(plan.summary)) plan = std::move(own);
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
  Split::Rung best_rung{.price = INFINITY};
  const auto promising = [&](const Split& candidate) { return candidate.least_price(budget) < best_rung.price; };
  // Launches alone can rule a split out before it is compiled. It may have fewer than either end, with no casts.
  const double launch_seconds =
      piece_sizes_.empty() ? 0 : 0.7 * std::min(whole.launch_seconds(), split(piece_sizes_.back()).launch_seconds());
  const auto worth_compiling = [&](int64_t size) {
    return launch_seconds * static_cast<double>(ceil_div(request_.rank_batch(), size)) < best_rung.price;
  };
  std::vector<Split*> searched;
  for (auto size = piece_sizes_.begin(); size != piece_sizes_.end(); ++size) {
    std::erase_if(searched, [&](Split* one) { return one != best && !one->may_refine(budget, best_rung.price); });
    std::erase_if(splits_, [&](const auto& known) {
      return !again && known.first > *size && std::ranges::find(searched, known.second.get()) == searched.end();
    });
    if (!worth_compiling(*size)) break;
    if (!may_split(*size)) continue;
    const auto with_next = [&] {
      return cpu::thread_count() > 1 && size + 1 != piece_sizes_.end() && worth_compiling(size[1]) &&
             may_split(size[1]);
    };
    if (!splits_.contains(*size) && with_next()) compile({{*size, {}}, {size[1], {}}});
    Split& candidate = split(*size);
    // More micro-batches do the same work in more launches, so after one that is far behind all are.
    if (candidate.unpadded_seconds() > kFarBehind * best_rung.price) break;
    if (!promising(candidate)) continue;
    // The next one is usually needed too, and another core can search it meanwhile.
    if (candidate.needs_search(budget) && with_next()) {
      Split& next = split(size[1]);
      if (promising(next) && next.needs_search(budget))
        side_by_side({[&] { candidate.search(); }, [&] { next.search(); }});
    }
    searched.push_back(&candidate);
    const std::optional<Split::Rung> rung = candidate.best_within(budget, best_rung.price);
    if (!rung) continue;
    best = &candidate;
    best_rung = *rung;
    if (size == piece_sizes_.begin() && rung->price <= candidate.fastest().price) break;  // nothing was given up
  }
  if (const auto rung = strips_ ? strips_->best_within(budget, best_rung.price) : std::nullopt) {
    best = &*strips_;
    best_rung = *rung;
  }
  // Only now is it known which splits are near enough to the best to be worth it.
  if (strips_) searched.push_back(&*strips_);
  for (Split* candidate : searched) {
    if (const std::optional<Split::Rung> rung = candidate->refined_within(budget, best_rung.price)) {
      best = candidate;
      best_rung = *rung;
    }
  }
  if (!best) fail("no plan fits {}, although the minimum is {}", format_bytes(budget), format_bytes(minimum_bytes()));

  const Bytes least = own_minimum_bytes();
  if (!again) std::erase_if(splits_, [&](const auto& known) { return known.second.get() != best; });
  PlanImpl plan = best->make_plan(best_rung);
  plan.request = request_;
  plan.input_uses = traces_->input_uses();
  plan.strips_for_budget = strips_ && best == &*strips_ && !piece_sizes_.empty();
  plan.summary.bit_equal &= !plan.strips_for_budget;
  if (strips_) plan.tiling = strips_->tiling();
  if (plan.coupling.empty()) plan.coupling = size_coupling_;
  // The minimum comes from a part of the plans, and another may be a little below it.
  const Bytes spare = std::max<Bytes>(0, least - plan.summary.peak_bytes);
  plan.summary.peak_bytes += spare;
  plan.summary.breakdown.overhead += spare;
  plan.summary.budget_bytes = budget;
  plan.summary.minimum_budget_bytes = minimum_bytes();
  plan.summary.unconstrained_peak_bytes = unconstrained_bytes;
  plan.unconstrained_ms = 1e3 * unconstrained.seconds;
  verify(plan.step, request_.device, budget - plan.summary.breakdown.overhead, plan.other_steps);
  return plan;
}

bool Chooser::may_split(int64_t piece_samples) {
  // A model that is known to differ has only the sizes that the user asked for.
  return !size_coupling_.empty() || traces_->difference_at(piece_samples).empty();
}

void Chooser::compile(std::map<int64_t, std::vector<StepGraphs>> traced) {
  std::vector<std::function<void()>> jobs;
  std::for_each(traced.rbegin(), traced.rend(), [&](auto& entry) {
    std::unique_ptr<Split>& made = splits_[entry.first];
    if (made) return;
    if (entry.second.empty()) entry.second = trace_steps(request_, entry.first);
    jobs.emplace_back([&] { made = std::make_unique<Split>(request_, entry.first, std::move(entry.second)); });
  });
  side_by_side(jobs);
}

Split& Chooser::split(int64_t piece_samples) {
  compile({{piece_samples, {}}});
  return *splits_.at(piece_samples);
}

}  // namespace snug
