#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "snug/cli/job.h"
#include "snug/cli/scoring.h"
#include "snug/runtime/fail.h"

namespace snug::cli {
namespace {

void print_prediction(const Arguments& arguments, const std::string& file, std::span<const float> logits,
                      const std::vector<std::string>& names) {
  const auto is_broken = [](float logit) { return std::isnan(logit) || logit == INFINITY; };
  if (std::ranges::any_of(logits, is_broken))
    fail("the logits for '{}' are not finite: '{}' has diverged, or overflows in this precision", file,
         arguments.weights);
  std::vector<int64_t> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, std::greater(), [&](int64_t c) { return logits[c]; });
  const int64_t best = ranking[0];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - logits[best]);
  if (arguments.json) {
    return print_json({{"file", file},
                       {"label", best < std::ssize(names) ? Json(names[best]) : Json(best)},
                       {"class", best},
                       {"probability", 1 / total},
                       {"logits", std::vector(logits.begin(), logits.end())}});
  }
  std::string line = printable(file) + ':';
  for (const int64_t c : std::span(ranking).first(std::min(arguments.top, std::ssize(ranking))))
    line += fmt::format("{} {} {:.1f}%", c == best ? "" : ",", class_label(names, c),
                        100 * std::exp(logits[c] - logits[best]) / total);
  print_line(line);
}

}  // namespace

void run_predict(const Arguments& arguments) {
  Job job = open_job(arguments, Use::predicting);
  job.options.batch = std::min(job.options.batch, job.data.train->size());
  Trainer trainer = trainer_to_score(job);
  print_note(job.device);
  Loader loader(job.data, trainer, {.shuffle = false});
  // Batches of several sizes take the files out of order.
  std::map<int64_t, std::vector<float>> waiting;
  int64_t printed = 0;
  for (const Batch& batch : loader) {
    const Array logits = trainer.predict(batch)["logits"];
    if (logits.shape.size() != 2)
      reject("predict needs a model whose output 'logits' is [samples,classes], and {}'s is not", job.info.model);
    for (int64_t i = 0; i < logits.shape[0]; ++i) {
      const auto row = logits.values.begin() + i * logits.shape[1];
      waiting[loader.indices()[i]].assign(row, row + logits.shape[1]);
    }
    for (; waiting.contains(printed); ++printed)
      print_prediction(arguments, arguments.files[printed], waiting.extract(printed).mapped(), job.info.class_names);
  }
}

}  // namespace snug::cli
