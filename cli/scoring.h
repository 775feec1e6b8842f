#pragma once

#include "snug/cli/output.h"
#include "snug/train/loop/loops.h"

namespace snug::cli {

/// A class's name, or its number if it has none.
std::string class_label(const std::vector<std::string>& names, int64_t index);

/// "accuracy 93.10%, loss 0.1934"
std::string headline(const Metrics& metrics);
/// Recall by class, and the confusion matrix. With many classes, only the worst and what they were taken for.
void print_classes(const Metrics& metrics, const std::vector<std::string>& names);
/// All but the loss.
void add_scores(const Metrics& metrics, const std::vector<std::string>& names, Json& object);

}  // namespace snug::cli
