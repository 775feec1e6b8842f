#include "snug/cli/predict.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "snug/cli/scoring.h"
#include "snug/runtime/fail.h"

namespace snug::cli {

std::span<const float> part_of_sample(const Array& array, int64_t sample) {
  const int64_t count = std::ssize(array.values) / array.shape[0];
  return std::span(array.values).subspan(sample * count, count);
}

void expect_finite(const Arguments& arguments, const std::string& subject, std::span<const float> values) {
  const auto is_broken = [](float value) { return std::isnan(value) || value == INFINITY; };
  if (std::ranges::any_of(values, is_broken))
    fail("the outputs for {} are not finite: '{}' has diverged, or overflows in this precision", subject,
         arguments.weights);
}

Answer name_classes(const Arguments& arguments, const Job& job, Json subject, std::span<const float> logits) {
  const std::vector<std::string>& names = job.info.class_names;
  std::vector<int64_t> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, std::greater(), [&](int64_t c) { return logits[c]; });
  const int64_t best = ranking[0];
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - logits[best]);
  subject.update({{"label", best < std::ssize(names) ? Json(names[best]) : Json(best)},
                  {"class", best},
                  {"probability", 1 / total},
                  {"logits", std::vector(logits.begin(), logits.end())}});
  std::string text;
  for (const int64_t c : std::span(ranking).first(std::min(arguments.top, std::ssize(ranking))))
    text += fmt::format("{}{} {:.1f}%", c == best ? "" : ", ", class_label(names, c),
                        100 * std::exp(logits[c] - logits[best]) / total);
  return {text, std::move(subject)};
}

bool predicts_tensors(const Arguments& arguments) {
  const auto is_tensors = [](const std::string& file) { return to_lower(file).ends_with(".safetensors"); };
  if (std::ranges::none_of(arguments.files, is_tensors)) return false;
  if (arguments.files.size() > 1) reject("predict takes either pictures or one tensor file");
  return true;
}

void run_predict(const Arguments& arguments) {
  Job job = open_job(arguments, Use::predicting);
  job.options.batch = std::min(job.options.batch, job.data.train->size());
  predicts_tensors(arguments) ? predict_tensors(arguments, job) : predict_pictures(arguments, std::move(job));
}

}  // namespace snug::cli
