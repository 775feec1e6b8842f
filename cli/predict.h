#pragma once

#include <nlohmann/json.hpp>

#include "snug/cli/job.h"
#include "snug/cli/output.h"

namespace snug::cli {

/// What predict says of one sample.
struct Answer {
  std::string text;
  Json json;
};

std::span<const float> part_of_sample(const Array& array, int64_t sample);
/// From one sample's logits. `subject` starts the JSON object.
Answer name_classes(const Arguments& arguments, const Job& job, Json subject, std::span<const float> logits);
/// Throws Error for values that show the weights to have diverged.
void expect_finite(const Arguments& arguments, const std::string& subject, std::span<const float> values);

/// Whether the files are one tensor file, and not pictures.
bool predicts_tensors(const Arguments& arguments);
void predict_pictures(const Arguments& arguments, Job job);
void predict_tensors(const Arguments& arguments, const Job& job);

}  // namespace snug::cli
