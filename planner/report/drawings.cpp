#include <algorithm>
#include <set>

#include "snug/planner/cost_model.h"
#include "snug/planner/plan_impl.h"
#include "snug/planner/report/chart.h"
#include "snug/runtime/exec/transfer.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

double mib(Bytes bytes) { return static_cast<double>(bytes) / 1_MiB; }

// The arena as a map of time by offset, and the sum of what is live.
struct Timeline {
  struct Buffer {
    double begin_ms = 0;
    double end_ms = 0;
    Region region;
    const char* colour = kBlue;
    std::string label;
  };
  std::vector<Buffer> buffers;
  std::vector<Point> memory;
  Bytes states_end = 0;
  double ms = 0;

  explicit Timeline(const PlanImpl& plan) {
    for (size_t v = 0; v < plan.variant_count(); ++v) states_end = std::max(states_end, plan.step_of(v).states_end());
    const Program& program =
        plan.step_of(plan.fullest).programs[plan.request.optimizer ? Phase::piece : Phase::evaluate];
    const std::vector<TransfersAround> around = transfers_by_launch(program);
    std::map<Bytes, Buffer> open;
    std::set<int> seen;
    Bytes live = plan.summary.breakdown.overhead + states_end;
    for (const Launch& launch : program.launches) {
      const Node& node = program.graph->nodes()[launch.node];
      const char* colour = seen.insert(launch.node).second ? kBlue : kOrange;
      const auto take = [&](Region region, const char* shade, const std::string& label, const std::string& what) {
        if (region.offset < states_end || region.offset >= kHostBase) return;
        const auto [entry, fresh] = open.try_emplace(region.offset, Buffer{ms, 0, region, shade});
        entry->second.label += fmt::format("{}{} {}", fresh ? "" : "\nthen in place, ", label, what);
        if (fresh) live += region.bytes;
      };
      for (const auto& [transfer, end] : around[&launch - program.launches.data()].before) {
        if (end != Copy::End::start) continue;
        take({transfer->to, type_of(transfer->value).bytes()}, kGreen, label_of(*transfer),
             to_string(transfer->value.shape()) + ", from the host");
      }
      for (size_t i = 0; i < node.outputs.size(); ++i)
        take({launch.outputs[i], type_of(node.outputs[i]).bytes()}, colour, node.label(),
             to_string(node.outputs[i].shape()));
      take(launch.workspace, kGrey, node.label(), "workspace");
      memory.push_back({ms, mib(live)});
      ms += 1e3 * estimate_seconds(node, plan.request.device);
      memory.push_back({ms, mib(live)});
      for (const Region& dead : launch.retired) {
        buffers.push_back(std::move(open.extract(dead.offset).mapped()));
        buffers.back().end_ms = ms;
        live -= buffers.back().region.bytes;
      }
    }
  }
};

std::string draw_memory(const Timeline& timeline, const PlanSummary& summary) {
  // A budget far above the peak would flatten the curve.
  const bool near = summary.budget_bytes <= 2 * summary.peak_bytes;
  const Bytes level = near ? summary.budget_bytes : summary.peak_bytes;
  Chart chart({timeline.ms, mib(level)}, "estimated ms into one micro-batch", "MiB");
  chart.line(timeline.memory, kBlue);
  chart.level(mib(level), fmt::format("{} {}", near ? "budget" : "far below the budget: peak", format_bytes(level)));
  return chart.svg();
}

std::string draw_arena(const Timeline& timeline, const PlanSummary& summary) {
  Chart chart({timeline.ms, mib(summary.arena_bytes)}, "estimated ms into one micro-batch", "offset in MiB");
  chart.box({}, {timeline.ms, mib(timeline.states_end)}, kGrey, "weights, gradients, optimizer state and inputs");
  for (const Timeline::Buffer& buffer : timeline.buffers) {
    chart.box({buffer.begin_ms, mib(buffer.region.offset)}, {buffer.end_ms, mib(buffer.region.end())}, buffer.colour,
              buffer.label + '\n' + format_bytes(buffer.region.bytes));
  }
  return chart.svg();
}

std::string draw_trade_off(const std::vector<Plan>& plans, const Plan* chosen) {
  if (plans.empty()) reject("there are no plans to draw");
  const auto point_of = [](const Plan& plan) { return Point{mib(plan.summary().peak_bytes), plan.summary().step_ms}; };
  std::vector<Point> points(plans.size());
  std::transform(plans.begin(), plans.end(), points.begin(), point_of);
  Point most;
  for (const Point point : points) most = {std::max(most.x, point.x), std::max(most.y, point.y)};
  Chart chart(most, "MiB", "estimated ms per step");
  chart.line(points, kBlue);
  const auto mark = [&](const Plan& plan, const char* colour) {
    chart.dot(point_of(plan), colour,
              fmt::format("{}, {:.1f} ms", format_bytes(plan.summary().peak_bytes), plan.summary().step_ms));
  };
  for (const Plan& plan : plans) mark(plan, kBlue);
  if (chosen) mark(*chosen, kOrange);
  return chart.svg();
}

}  // namespace

std::string draw_sweep(const std::vector<Plan>& plans) { return draw_trade_off(plans, nullptr); }

std::string html_report(const Plan& plan) {
  const PlanImpl& impl = PlanImpl::of(plan);
  const Timeline timeline(impl);
  // A sweep calls the model.
  const std::string trade_off = *impl.has_trainer ? ""
                                                  : "<h2>Memory against time</h2>\n<p>This plan is orange.</p>\n" +
                                                        draw_trade_off(sweep_request(impl.request, 16), &plan);
  return fmt::format(
      "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n<title>snug plan</title>\n"
      "<style>body{{font-family:sans-serif;max-width:900px;margin:1em auto;color:#222;background:white}}"
      "h2{{font-size:1.1em;margin-bottom:0}}p{{margin:.3em 0}}rect:hover{{fill:#c0392b}}</style>\n"
      "<h2>Memory over the step</h2>\n{}"
      "<h2>The arena</h2>\n<p>Blue is computed once, orange is recomputed, green is fetched from the host, and grey is "
      "state or workspace. Hover for "
      "names.</p>\n{}"
      "{}<pre>{}</pre>\n</html>\n",
      draw_memory(timeline, impl.summary), draw_arena(timeline, impl.summary), trade_off, escape_markup(report(plan)));
}

}  // namespace snug
