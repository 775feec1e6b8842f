#pragma once

#include <functional>

#include "snug/planner/plan.h"

// What a budget holds with the batch unsplit. Each answer is tight: it fits and one more does not. It is 0 if not even
// 1 fits. The budget must be a size, a share, or what is free.
namespace snug {

/// `options.batch` is only where the search starts.
int64_t largest_batch(const Model& model, const Optimizer& optimizer, const Device& device, const PlanOptions& options);

/// The largest side for which the model fits at `options.batch`. The search starts at `guess`.
int64_t largest_size(const std::function<Model(int64_t side)>& model_for, int64_t guess, const Optimizer& optimizer,
                     const Device& device, const PlanOptions& options);

/// The same for a sequence's tokens. Here the batch may be split, as far as `options` allows. Above 8,192 tokens
/// the answer may be up to 1% short.
int64_t longest_context(const std::function<Model(int64_t tokens)>& model_for, int64_t guess,
                        const Optimizer& optimizer, const Device& device, const PlanOptions& options);

}  // namespace snug
