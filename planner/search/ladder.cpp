#include "snug/planner/search/ladder.h"

#include "snug/planner/search/repair.h"

namespace snug::search {

std::vector<Rung> build_ladder(const Problem& problem) {
  const TaskGraph graph(problem);
  Timeline timeline(graph, graph.given_order());
  Random random(1);
  Repairer repairer(timeline, random);
  std::vector<Rung> rungs;
  for (bool fits = true; fits;) {
    Rung rung{timeline.order(), timeline.peak(), 0};
    for (int task : rung.order) rung.cost += problem.tasks[task].cost;
    while (rungs.size() > 1 && rungs.back().cost > rung.cost) rungs.pop_back();
    rungs.push_back(rung);
    const int64_t budget = rung.peak_bytes - rung.peak_bytes / 40 - 1;
    if (budget < graph.least_peak) break;
    timeline.commit();
    fits = repairer.repair(budget, {});
    for (int attempt = 0; attempt < 30 && !fits; ++attempt) {
      timeline.undo();
      fits = repairer.repair(budget, random_style(random));
    }
    if (!fits) break;
    repairer.prune(budget);
    repairer.improve(budget, 1000000);
  }
  return rungs;
}

}  // namespace snug::search
