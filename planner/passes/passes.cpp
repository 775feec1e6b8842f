// The one list of passes. rewrites.h says what each does.
#include "snug/planner/passes/passes.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "snug/planner/passes/piece_graphs.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/shard.h"
#include "snug/planner/report/graph_text.h"
#include "snug/planner/verify/verify_graph.h"
#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr std::array kPhaseNames{"begin", "receive", "micro-batch", "update", "evaluate"};

using Steps = std::span<StepGraphs>;
using Work = std::function<void(Steps)>;
using GraphWork = std::function<void(Graph&)>;

struct Pass {
  std::string_view name;
  bool runs;
  Work work;
};

Work on_each_variant(std::function<void(StepGraphs&)> work) {
  return [work = std::move(work)](Steps steps) { std::ranges::for_each(steps, work); };
}

Work on(std::vector<Phase> phases, GraphWork work) {
  return on_each_variant([phases = std::move(phases), work = std::move(work)](StepGraphs& step) {
    for (const Phase phase : phases) work(*step.graphs[phase]);
  });
}

Work on_forward(GraphWork work) { return on({Phase::piece, Phase::evaluate}, std::move(work)); }
Work on_training(GraphWork work) { return on({Phase::piece}, std::move(work)); }
Work on_all(GraphWork work) { return on({kPhases.begin(), kPhases.end()}, std::move(work)); }

// Splits are compiled side by side, but a user's rule for a gradient or an update need not expect that.
Work in_turn(Work work) {
  return [work = std::move(work)](Steps steps) {
    static std::mutex turn;
    const std::lock_guard lock(turn);
    work(steps);
  };
}

Work tiling(std::function<void(Graph&, Tiling&)> work) {
  return on_each_variant([work = std::move(work)](StepGraphs& step) {
    for (const Phase phase : {Phase::piece, Phase::evaluate}) work(*step.graphs[phase], step.tiling);
  });
}

// The casts would stay all through the step, so the finest split, which sets the smallest budget, makes its own.
bool may_be_finer(const StepGraphs& step, const Request& request, int64_t samples) {
  const int64_t least = request.options.min_micro_batch;
  return samples >= 2 * std::max<int64_t>(least, 1) && (least > 0 || step.coupling.empty());
}

// Those that depend on the split, and with it on the budget, change no bit.
std::vector<Pass> list_passes(const Request& r, int64_t samples) {
  const bool rewrite = r.options.rewrite;
  const bool half = is_half(r.precision());
  const bool trains = r.optimizer.has_value();
  const bool adapts = r.options.lora.rank != 0;
  const bool split = samples < r.rank_batch();
  const auto cast_once = [&r, samples](StepGraphs& step) {
    if (may_be_finer(step, r, samples)) cast_weights_once(*step.graphs[Phase::piece], r.precision());
  };
  const auto interleave = [&r](StepGraphs& step) {
    Graph& graph = *step.graphs[Phase::piece];
    if (step.tiling.tiles > 1) interleave_tiles(graph, graph.state(loss_scale_state(r)));
  };
  return {
      {"trace", true, [](Steps /*done by trace_steps*/) {}},
      {"fuse_attention", rewrite, on_forward(fuse_attention)},
      {"add_adapters", adapts, on_each_variant([&r](StepGraphs& step) { add_adapters(step, r.options.lora); })},
      {"store_frozen_weights", adapts || r.options.frozen != Frozen::automatic,
       on_each_variant([&r](StepGraphs& step) { store_frozen_weights(step, r); })},
      {"narrow_activations", half, on_forward(narrow_activations)},
      {"sink_views", rewrite, on_forward(sink_views)},
      {"hoist_convolutions", rewrite, on_forward(hoist_convolutions)},
      {"pack_attention", rewrite, on_forward(pack_attention)},
      {"fuse_scales", rewrite, on_forward(fuse_scales)},
      {"join_thin_products", rewrite, on_forward(join_thin_products)},
      {"pad_products", rewrite && half, on_forward([&r](Graph& g) { pad_products(g, r.rank_batch()); })},
      {"narrow_inputs", true, on_each_variant(narrow_inputs)},
      {"cut_strips", r.in_strips(),
       tiling([&r](Graph& g, Tiling& t) { cut_strips(g, r.options.tile, r.options.tile_bytes, t); })},
      {"tile_regions", rewrite && r.options.tile_bytes > 0 && !r.in_strips(),
       tiling([&r](Graph& g, Tiling& t) { tile_regions(g, r.options.tile_bytes, t); })},
      {"nest_concatenations", rewrite, on_forward(nest_concatenations)},
      {"pack_thin_convolutions", rewrite && half, on_forward(pack_thin_convolutions)},
      {"fuse_norms", rewrite, on_forward(fuse_norms)},
      {"fold_convolutions", rewrite, on_forward([&r](Graph& g) { fold_convolutions(g, r); })},
      {"fuse_norm_pools", rewrite, on_forward(fuse_norm_pools)},
      {"share_statistics", rewrite, on_training(share_statistics)},
      {"differentiate", trains, in_turn(on_training([&r](Graph& g) { append_backward(g, r); }))},
      {"interleave_tiles", trains, on_each_variant(interleave)},
      {"merge_sections", rewrite, on_training(merge_sections)},
      {"fuse_gradients", rewrite, on_training(fuse_gradients)},
      {"fuse_statistics", rewrite && r.device.gpu,
       on_training([&r](Graph& g) { fuse_statistics(g, r.device.architecture); })},
      {"fuse_row_gradients", rewrite, on_training(fuse_row_gradients)},
      {"fuse_gradient_scales", rewrite, on_training(fuse_scales)},
      {"accumulate_in_place", rewrite, on_training(accumulate_in_place)},
      {"fuse_addends", rewrite, on_training(fuse_addends)},
      {"cast_weights_once", split && !r.shards(), on_each_variant(cast_once)},
      {"complete_step", true, in_turn(on_each_variant([&r](StepGraphs& step) { complete_step(step, r); }))},
      {"shard_parameters", r.shards(), [&r](Steps steps) { shard_parameters(steps, r.ranks()); }},
      {"share_launches", rewrite, on_forward(share_launches)},
      {"generate_kernels", true, on_all([rewrite](Graph& g) { generate_kernels(g, rewrite); })},
      {"remake_activations", split && rewrite && r.options.recompute, on_training(remake_activations)},
  };
}

// A pass that changes a graph gives it other ops.
std::vector<std::shared_ptr<const Op>> ops_of(const Graph& graph) {
  std::vector<std::shared_ptr<const Op>> ops(graph.nodes().size());
  std::ranges::transform(graph.nodes(), ops.begin(), &Node::op);
  return ops;
}

}  // namespace

std::vector<StepGraphs> trace_steps(const Request& request, int64_t piece_samples) {
  std::vector<StepGraphs> steps;
  for (const Model& variant : request.model.variants()) steps.push_back(trace_step(variant, request, piece_samples));
  return steps;
}

void compile_steps(std::span<StepGraphs> steps, const Request& request, int64_t piece_samples) {
  std::vector<ByPhase<std::vector<std::shared_ptr<const Op>>>> known(steps.size());
  const char* dumps = std::getenv("SNUG_DUMP_PASSES");

  int number = 0;
  for (const Pass& pass : list_passes(request, piece_samples)) {
    ++number;
    if (!pass.runs) continue;
    pass.work(steps);
    std::string text;
    for (size_t variant = 0; variant < steps.size(); ++variant) {
      for (const Phase phase : kPhases) {
        const Graph& graph = *steps[variant].graphs[phase];
        if (std::ranges::equal(known[variant][phase], graph.nodes(), {}, {}, &Node::op)) continue;
        known[variant][phase] = ops_of(graph);
        if (const std::string flaw = find_flaw(graph); !flaw.empty()) fail("after the pass {}: {}", pass.name, flaw);
        if (dumps)
          text +=
              fmt::format("# {}, shape {}\n{}\n", kPhaseNames[static_cast<size_t>(phase)], variant, graph_text(graph));
      }
    }
    if (text.empty()) continue;
    const auto folder =
        std::filesystem::path(dumps) /
        fmt::format("{}-{}{}", to_string(request.precision()), piece_samples, request.options.rewrite ? "" : "-plain");
    std::filesystem::create_directories(folder);
    AtomicFile(folder / fmt::format("{:02}-{}.txt", number, pass.name)).commit(text);
  }
}

}  // namespace snug
