// How much chance costs: search_seeds MODEL BATCH DEVICE [SEEDS] sweeps the budget, and compares each plan's estimated
// step with the best that the search finds for that budget from any of so many seeds.
#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <map>

#include "snug/models/segmentation.h"
#include "snug/planner/agreement.h"
#include "snug/planner/chooser.h"
#include "snug/snug.h"

int main(int count, char** words) {
  using namespace snug;
  const std::map<std::string, Model> all{{"resnet18", models::resnet18()},   {"resnet50", models::resnet50()},
                                         {"resnet101", models::resnet101()}, {"mobilenet_v2", models::mobilenet_v2()},
                                         {"unet", models::unet()},           {"vit_b_16", models::vit_b_16()},
                                         {"bert_base", models::bert_base()}};
  if (count < 4 || count > 5 || !all.contains(words[1])) {
    fmt::print(stderr, "usage: search_seeds MODEL BATCH DEVICE [SEEDS]\nmodels:");
    for (const auto& [name, model] : all) fmt::print(stderr, " {}", name);
    fmt::print(stderr, "\n");
    return 2;
  }
  constexpr int kPoints = 12;
  const int64_t seeds = count == 5 ? std::atoll(words[4]) : 48;
  Request request = make_request(all.at(words[1]), Sgd{.momentum = 0.9}, open_device(words[3], {.exclusive = true}),
                                 {.batch = std::atoll(words[2])});
  const std::vector<Plan> plans = sweep_request(request, kPoints);

  std::vector<double> best(plans.size(), INFINITY);
  for (request.search_seed = 1; request.search_seed <= seeds; ++request.search_seed) {
    Chooser chooser(request);
    for (size_t i = 0; i < plans.size(); ++i) {
      const Bytes budget = plans[i].summary().budget_bytes;
      if (budget >= chooser.minimum_bytes()) best[i] = std::min(best[i], chooser.choose(budget, true).summary.step_ms);
    }
  }
  fmt::print("| Budget MiB | Step ms | Best of {} seeds | Behind |\n|---|---|---|---|\n", seeds);
  for (size_t i = 0; i < plans.size(); ++i) {
    const PlanSummary plan = plans[i].summary();
    fmt::print("| {} | {:.2f} | {:.2f} | {:.2f}% |\n", plan.budget_bytes >> 20, plan.step_ms, best[i],
               100 * (plan.step_ms / best[i] - 1));
  }
}
