#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "snug/ops/ops.h"
#include "snug/ops/optimizer.h"

namespace snug {

struct ImportOptions {
  /// For a file that computes no loss. Its first output is then scored against the input "labels", and the loss is
  /// named "cross_entropy" in place of "loss".
  CrossEntropyOptions loss;
  /// Other names for the model's inputs, by the names in the file.
  std::map<std::string, std::string> input_names;
};

/// The model in a file from `torch.export.save` or `snug.export`, for a batch of any size. It keeps the file open, and
/// a Trainer starts from the weights in it. Throws an InputError that lists every op that cannot be imported.
Model import_model(const std::filesystem::path& path, const ImportOptions& options = {});

/// A CustomOptimizer's rule for weights of one shape, from an exported function of the weight, its gradient, the rate,
/// the decay, the step and each state. That gives a dict of the new weight, and then of the states by their names.
std::function<void(ParameterUpdate&)> import_update_rule(const std::filesystem::path& path);

/// The ATen ops that `import_model` knows, without their overloads and in-place forms: "add", "conv2d" and so on.
std::vector<std::string> importable_ops();

}  // namespace snug
