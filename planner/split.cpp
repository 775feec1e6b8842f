#include "snug/planner/split.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "snug/planner/cost_model.h"
#include "snug/planner/homes.h"
#include "snug/planner/passes/collectives.h"
#include "snug/planner/passes/passes.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug {
namespace {

Bytes& part_for(Breakdown& breakdown, Role role) {
  switch (role) {
    case Role::parameter:
    case Role::statistic:
    case Role::constant:
    case Role::copy:
    case Role::pending_statistic: return breakdown.weights;
    case Role::gradient: return breakdown.gradients;
    case Role::optimizer:
    case Role::control: return breakdown.optimizer;
    case Role::output: return breakdown.activations;
    default: return breakdown.inputs;
  }
}

// The loader's two batches, one result and the model's own values, as the host holds them. They count only where the
// host is the device.
Bytes host_batch_bytes(const Slots& slots, int64_t batch) {
  Bytes bytes = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    const State& slot = slots[i];
    if (slot.role == Role::output) bytes += slot.type.elements() * size_of(DType::f32);
    if (slot.init.given) bytes += std::ssize(*slot.init.given) * size_of(DType::f32);
    if (slot.role != Role::input || slot.name == kPieceInfo) continue;
    bytes += 2 * batch * (slot.type.elements() / slot.type.shape[0]) * size_of(slot.type.host_dtype());
  }
  return bytes;
}

void find_slow_ops(PlanImpl& plan) {
  const DeviceProfile& device = plan.request.device;
  std::vector<SlowOp>& found = plan.summary.slow_ops;
  const auto runs = static_cast<double>(plan.summary.micro_batches.size()) / static_cast<double>(plan.variant_count());
  for (size_t variant = 0; variant < plan.variant_count(); ++variant) {
    const Program& program = plan.step_of(variant).programs[plan.request.optimizer ? Phase::piece : Phase::evaluate];
    for (const Launch& launch : program.launches) {
      const Node& node = program.graph->nodes()[launch.node];
      std::string reason = node.op->efficiency(types_of(node.inputs), device).slow;
      if (reason.empty()) continue;
      auto op = std::ranges::find_if(found,
                                     [&](const SlowOp& s) { return s.scope == node.scope && s.op == node.op->name(); });
      if (op == found.end()) op = found.insert(op, {node.scope, std::string(node.op->name()), std::move(reason)});
      op->step_ms += 1e3 * runs * estimate_seconds(node, device);
    }
  }
  std::ranges::stable_sort(found, std::greater(), &SlowOp::step_ms);
}

Bytes data_on_host(const Slots& slots, const Request& request) {
  Bytes bytes = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    const State& slot = slots[i];
    if (slots.is_on_host(i) && is_data(slot.role)) bytes += padded_bytes(slot.held_bytes(), request.options.check);
  }
  return bytes;
}

Bytes page_tables(const Slots& slots, const Needs& needs) {
  return page_table_bytes(slots.host_bytes() + needs.host_bytes);
}

void describe_ranks(const StepPlan& step, PlanSummary& summary) {
  summary.ranks = step.ranks;
  std::unordered_set<std::string_view> trained;
  for (const Slot* gradient : step.slots_of(Role::gradient)) trained.insert(gradient->name);
  for (const Slot& slot : step.slots) {
    const bool master = slot.role == Role::optimizer || (slot.role == Role::parameter && trained.contains(slot.name));
    const Bytes own = master ? slot.held_bytes() / std::max(1, slot.shards.held) : 0;
    summary.master_and_optimizer_bytes += own;
    if (master || slot.role == Role::copy) summary.weight_copy_bytes += slot.held_bytes() - own;
    summary.sharded |= slot.shards.held > 0;
  }
}

}  // namespace

Split::Split(const Request& request, int64_t piece_samples)
    : Split(request, piece_samples, trace_steps(request, piece_samples)) {}

Split::Split(const Request& request, int64_t piece_samples, std::vector<StepGraphs> graphs)
    : request_(request), piece_samples_(piece_samples), fixed_overhead_bytes_(request.device.overhead_bytes) {
  compile_steps(graphs, request, piece_samples);
  for (const StepGraphs& step : graphs) std::ranges::for_each(step.graphs, &Graph::seal);
  const Slots resident(graphs, request.options.check);
  const auto count = static_cast<double>(graphs.size());
  for (const StepGraphs& step : graphs) {
    variants_.emplace_back(step, request);
    if (coupling_.empty()) coupling_ = step.coupling;
    if (obstacle_.empty()) obstacle_ = variants_.back().obstacle(request.device);
    if (step.tiling.tiles > tiling_.tiles) tiling_ = step.tiling;
    image_bytes_ = std::max(image_bytes_, widest_image(*step.graphs[Phase::evaluate]) / piece_samples);
    if (request.ranks() == 1) continue;
    const std::vector<Slot> slots = resident.of_variant(variants_.size() - 1);
    for (const Phase phase : {Phase::begin, request.optimizer ? Phase::piece : Phase::evaluate, Phase::update})
      communication_seconds_ += exposed_seconds(phase, *step.graphs[phase], slots, request) / count;
  }
  if (!request.device.gpu)
    fixed_overhead_bytes_ += host_batch_bytes(resident, request.rank_batch()) + request.options.data_bytes;

  for (Slots& home : list_homes(resident, variants_, request)) {
    Placing& placing = placings_.emplace_back(Placing{std::move(home)});
    const Slots& slots = placing.slots;
    std::vector<Variant::Bounds> bounds;
    for (const Variant& variant : variants_) {
      placing.host_seconds += variant.host_seconds(slots, pieces(), request.device) / count;
      bounds.push_back(variant.bounds(slots, request.device));
    }
    const double seconds = placing.host_seconds + step_seconds([&](size_t v) { return bounds[v].piece_seconds; });
    placing.least_price = price_of(seconds, slots.host_bytes(), request.device);
    placing.least_bytes = peak_bytes(slots, together([&](size_t v) { return bounds[v].needs; }));
  }
}

Bytes Split::plain_peak_bytes() const {
  return peak_bytes(placings_.front().slots, together([&](size_t v) {
                      return variants_[v].resident_needs(variants_[v].searched().graph_order());
                    }));
}

double Split::plain_seconds() const { return placings_.front().least_price; }

double Split::least_price(Bytes budget) const {
  double least = INFINITY;
  for (const Placing& placing : placings_) {
    if (placing.least_bytes <= budget) least = std::min(least, placing.least_price);
  }
  return least;
}

double Split::unpadded_seconds() const {
  return plain_seconds() * static_cast<double>(request_.rank_batch()) /
         (static_cast<double>(pieces()) * static_cast<double>(piece_samples_));
}

double Split::launch_seconds() const {
  return static_cast<double>(variants_[0].searched().problem().tasks.size()) * request_.device.seconds_per_launch;
}

bool Split::needs_search(Bytes budget) { return !is_searched_ && !fits(fastest(), budget); }

void Split::search() {
  if (std::exchange(is_searched_, true)) return;
  cpu::parallel_for(std::ssize(variants_), 1, [&](int64_t v, int64_t /*one*/) { variants_[v].ladder().search(); });
}

Split::Rung Split::fastest() { return rung_of(placings_.front(), std::vector<size_t>(variants_.size())); }

std::optional<Split::Rung> Split::best_within(Bytes budget, double to_beat) {
  if (const Rung top = fastest(); fits(top, budget)) return top.price < to_beat ? std::optional(top) : std::nullopt;
  const std::optional<Rung> plain = cheapest_within(budget, to_beat, false);
  const std::optional<Rung> tight = cheapest_within(budget, plain ? plain->price : to_beat, true);
  return tight ? tight : plain;
}

// By rising price across the placings, so that nothing dearer than the answer is searched or packed.
std::optional<Split::Rung> Split::cheapest_within(Bytes budget, double to_beat, bool tight) {
  std::set<std::tuple<double, Placing*, int64_t>> open;  // with the rung's place in the list, or -1 before the search
  for (Placing& placing : placings_) {
    if (placing.least_bytes <= budget && placing.least_price < to_beat)
      open.emplace(std::max(placing.least_price, tight ? least_tight_price(placing) : 0), &placing, -1);
  }
  while (!open.empty()) {
    const auto [price, placing, step] = open.extract(open.begin()).value();
    if (price >= to_beat) break;
    const std::vector<Rung>& ladder = rungs(*placing, {.tight = tight});
    if (step >= 0 && fits(ladder[step], budget)) return ladder[step];
    if (step + 1 < std::ssize(ladder)) open.emplace(ladder[step + 1].price, placing, step + 1);
  }
  return std::nullopt;
}

std::optional<Split::Rung> Split::refined_within(Bytes budget, double to_beat) {
  std::optional<Rung> best;
  for (const Band& band : bands_to_refine(budget, to_beat)) {
    if (band.least_price >= to_beat) break;
    for (const Rung& rung : rungs(*band.placing, {.band = band.number})) {
      if (rung.price >= to_beat) break;
      // A larger budget may pass this band over, and must not be the slower for it.
      if (rung.price < least_refined_price(*band.placing, band.number, needs(rung, false).height)) continue;
      if (!fits(rung, budget)) continue;
      best = rung;
      to_beat = rung.price;
    }
  }
  return best;
}

double Split::least_refined_price(const Placing& placing, int band, Bytes height) {
  const double seconds =
      step_seconds([&](size_t v) { return variants_[v].ladder().least_refined_cost(placing.slots, band, height); });
  return price_of(seconds + placing.host_seconds, placing.slots.host_bytes(), request_.device);
}

std::vector<Split::Band> Split::bands_to_refine(Bytes budget, double to_beat) {
  std::vector<Band> bands;
  const auto refines = [](Variant& variant) { return variant.ladder().refines(); };
  if (std::ranges::none_of(variants_, refines) || least_price(budget) >= to_beat || fits(fastest(), budget))
    return bands;
  for (Placing& placing : placings_) {
    if (placing.least_bytes > budget || placing.least_price >= to_beat) continue;
    const auto band_of = [&](const Rung& rung) { return search::band_of(needs(rung, false).height); };
    const int lowest = band_of(rungs(placing).back());
    const Bytes room = budget - fixed_overhead_bytes_ - placing.slots.end();
    for (int band = std::min(search::band_of(room), band_of(rungs(placing).front())); band >= lowest; --band) {
      const double price = least_refined_price(placing, band, room);
      if (price >= to_beat) break;
      bands.push_back({&placing, band, price});
    }
  }
  std::ranges::stable_sort(bands, {}, &Band::least_price);
  return bands;
}

double Split::least_tight_price(const Placing& placing) {
  double least = INFINITY;
  for (size_t tight = 0; tight < variants_.size(); ++tight) {
    least = std::min(least, step_seconds([&](size_t v) {
                       const Lowering& program = variants_[v].searched();
                       return v == tight ? variants_[v].ladder().least_tight_cost()
                                         : program.seconds(program.graph_order());
                     }));
  }
  return price_of(least + placing.host_seconds, placing.slots.host_bytes(), request_.device);
}

// Packing can leave the last rung above an earlier one.
Split::Rung Split::smallest() {
  if (smallest_) return *smallest_;
  Bytes least = INT64_MAX;
  for (size_t i = placings_.size(); i-- > 0;) {
    if (placings_[i].least_bytes >= least) continue;
    const std::vector<Rung>& ladder = rungs(placings_[i]);
    std::vector<Bytes> lowest{INT64_MAX};  // of the rungs before each, unpacked
    for (const Rung& rung : ladder) lowest.push_back(std::min(lowest.back(), peak_bytes(rung, false)));
    for (size_t step = ladder.size(); step-- > 0;) {
      const Rung& rung = ladder[step];
      // Packing takes time, so the last stands for all that are no smaller than a cheaper one.
      if ((step + 1 < ladder.size() && lowest[step + 1] == lowest[step]) || !fits(rung, least - 1)) continue;
      least = peak_bytes(rung);
      smallest_ = rung;
      // Starting the device takes as much, so another could only save page tables.
      if (least - page_tables(*rung.slots, needs(rung, true)) == request_.device.startup_bytes) return rung;
    }
  }
  return *smallest_;
}

Bytes Split::peak_bytes(const Rung& rung, bool packed) { return peak_bytes(*rung.slots, needs(rung, packed)); }

PlanImpl Split::make_plan(const Rung& rung) {
  const Slots& slots = *rung.slots;
  const Needs needs = this->needs(rung, true);
  const bool on_host = slots.host_bytes() + needs.host_bytes > 0;
  PlanImpl plan{.request = request_, .coupling = coupling_, .tiling = tiling_, .in_strips = request_.in_strips()};
  for (size_t v = 0; v < variants_.size(); ++v) {
    StepPlan& step = v == 0 ? plan.step : plan.other_steps.emplace_back();
    step = {.slots = slots.of_variant(v),
            .arena_bytes = slots.end() + needs.height,
            .host_bytes = on_host ? slots.host_end() - kHostBase + needs.host_bytes : 0,
            .batch = request_.options.batch,
            .piece_samples = piece_samples_,
            .guarded = request_.options.check,
            .ranks = request_.ranks()};
    for (const Phase phase : kPhases) {
      Program& program = step.programs[phase] =
          variants_[v].lowering(phase).make_program(variants_[v].layout(slots, rung.orders[v], phase), slots);
      std::vector<int> nodes(program.launches.size());
      std::ranges::transform(program.launches, nodes.begin(), &Launch::node);
      program.collectives = place_collectives(phase, *program.graph, nodes, step.slots, request_);
    }
  }
  describe(rung, plan);
  return plan;
}

void Split::describe(const Rung& rung, PlanImpl& plan) {
  const Slots& slots = *rung.slots;
  const auto layout = [&](size_t v) -> const Layout& { return variants_[v].layout(slots, rung.orders[v]); };
  PlanSummary& summary = plan.summary;
  const Lowering* fullest = &variants_[0].searched();
  const Layout* at_peak = &layout(0);
  for (size_t v = 0; v < variants_.size(); ++v) {
    const Lowering& searched = variants_[v].searched();
    summary.recomputed_ops =
        std::max(summary.recomputed_ops, std::ssize(layout(v).order) - std::ssize(searched.problem().tasks));
    summary.in_place_ops = std::max(summary.in_place_ops, searched.count_in_place(layout(v)));
    for (const Phase phase : kPhases) {
      const Layout& placed = variants_[v].layout(slots, rung.orders[v], phase);
      if (placed.lifetimes.peak_bytes <= at_peak->lifetimes.peak_bytes) continue;
      plan.fullest = v;
      fullest = &variants_[v].lowering(phase);
      at_peak = &placed;
    }
  }
  plan.peak_tensors = fullest->peak_tensors(*at_peak);
  plan.resident_peak_bytes = peak_bytes(
      placings_.front().slots, together([&](size_t v) { return variants_[v].resident_needs(layout(v).order); }));
  plan.resident_ms = 1e3 * step_seconds([&](size_t v) { return variants_[v].searched().seconds(layout(v).order); });

  summary.peak_bytes = peak_bytes(rung);
  summary.arena_bytes = plan.step.arena_bytes;
  summary.live_peak_bytes = slots.end() + at_peak->lifetimes.peak_bytes;
  summary.micro_batches = split_batch(request_.rank_batch(), piece_samples_);
  summary.offloaded_bytes = plan.step.host_bytes;
  summary.streamed_bytes = slots.host_bytes() - data_on_host(slots, request_);
  summary.bit_equal = summary.micro_batches.size() == 1 && request_.ranks() == 1;
  summary.tiles = tiling_.tiles;
  summary.step_ms = 1e3 * rung.seconds;
  summary.communication_ms = 1e3 * communication_seconds_;
  summary.link_bytes_per_second = request_.ranks() > 1 ? request_.link_rate() : 0;
  describe_ranks(plan.step, summary);
  find_slow_ops(plan);

  Breakdown& parts = summary.breakdown;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots.is_on_host(i)) part_for(parts, slots[i].role) += slots[i].held_bytes();
  }
  for (const LiveTensor& tensor : plan.peak_tensors)
    (tensor.role ? part_for(parts, *tensor.role) : parts.activations) += tensor.bytes;
  parts.workspace = fullest->peak_workspace(*at_peak);
  parts.padding = summary.arena_bytes - parts.weights - parts.gradients - parts.optimizer - parts.activations -
                  parts.inputs - parts.workspace;
  parts.overhead = summary.peak_bytes - summary.arena_bytes;
}

bool Split::fits(const Rung& rung, Bytes budget) {
  return peak_bytes(rung, false) <= budget && peak_bytes(rung) <= budget;
}

Split::Rung Split::rung_of(const Placing& placing, const std::vector<size_t>& orders) {
  const auto cost = [&](size_t v) { return variants_[v].ladder().rung(placing.slots, orders[v]).cost; };
  Rung rung{&placing.slots, orders, step_seconds(cost) + placing.host_seconds};
  rung.price = price_of(rung.seconds, placing.slots.host_bytes() + needs(rung, false).host_bytes, request_.device);
  return rung;
}

const std::vector<Split::Rung>& Split::rungs(Placing& placing, Closeness closeness) {
  std::vector<Rung>& rungs = placing.rungs[closeness];
  if (!rungs.empty()) return rungs;
  search();
  std::vector<std::vector<size_t>> frontiers(variants_.size());
  cpu::parallel_for(std::ssize(variants_), 1, [&](int64_t v, int64_t /*one*/) {
    frontiers[v] = variants_[v].ladder().frontier(placing.slots, closeness);
  });
  // Only the fullest variant steps down its ladder, so a small one gives up nothing for a large one's sake.
  std::vector<size_t> orders(variants_.size());
  for (std::vector<size_t> steps(variants_.size());;) {
    for (size_t v = 0; v < variants_.size(); ++v) orders[v] = frontiers[v][steps[v]];
    rungs.push_back(rung_of(placing, orders));
    const auto peak = [&](size_t v) { return variants_[v].ladder().rung(placing.slots, orders[v]).peak_bytes; };
    size_t fullest = 0;
    for (size_t v = 1; v < variants_.size(); ++v) fullest = peak(v) > peak(fullest) ? v : fullest;
    if (++steps[fullest] == frontiers[fullest].size()) break;
  }
  // Where evaluation sets the peak, a dearer rung is no smaller, but stays as it may pack better.
  std::ranges::stable_sort(rungs, {}, &Rung::price);
  return rungs;
}

Needs Split::together(const std::function<Needs(size_t)>& needs) const {
  Needs all;
  for (size_t v = 0; v < variants_.size(); ++v) all = all.with(needs(v));
  return all;
}

Needs Split::needs(const Rung& rung, bool packed) {
  return together([&](size_t v) { return variants_[v].needs(*rung.slots, rung.orders[v], packed); });
}

Bytes Split::peak_bytes(const Slots& slots, const Needs& needs) const {
  const Bytes overhead =
      fixed_overhead_bytes_ + static_cast<Bytes>(needs.launches) * request_.device.overhead_bytes_per_launch;
  return std::max(request_.device.startup_bytes, overhead + slots.end() + needs.height) + page_tables(slots, needs);
}

double Split::step_seconds(const std::function<double(size_t)>& piece_seconds) const {
  double total = 0;
  for (size_t v = 0; v < variants_.size(); ++v) total += variants_[v].step_seconds(piece_seconds(v), pieces());
  return total / static_cast<double>(variants_.size()) + communication_seconds_;
}

}  // namespace snug
