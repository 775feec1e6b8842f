#pragma once

#include "tests/support/fixtures.h"

namespace snug::testing {

using Values = std::vector<Value>;

/// One use of an op. The list drives the gradient checks and the comparisons of devices, precisions and PyTorch.
struct OpCase {
  std::string name;
  std::vector<Shape> inputs;  // of one sample
  std::function<Value(const Scope&, const Values&)> build;
  int64_t batch = 3;
  bool freeze_norm = false;
  /// Big enough to reach every path of a GPU kernel, and too big for finite differences.
  bool large = false;
};

inline std::ostream& operator<<(std::ostream& out, const OpCase& op) { return out << op.name; }

const std::vector<OpCase>& op_cases();
/// The part of that list that covers ops/dense.h.
std::vector<OpCase> dense_op_cases();
/// The part of that list that covers signals and volumes.
std::vector<OpCase> spatial_op_cases();
/// The part of that list that covers ops/transformer.h, but for attention.
std::vector<OpCase> sequence_op_cases();
std::vector<OpCase> attention_op_cases();
/// The part of that list that covers ops/math.h.
std::vector<OpCase> math_op_cases();
/// The part of that list that covers orders in memory and fusion.
std::vector<OpCase> order_op_cases();

/// A case as a trainer that changes nothing. The output is "y", and the loss is the sum of y times the input "probe".
/// Input i is the batch's "xi" plus the parameter "xi", whose gradient is therefore the input's.
class OpRun {
 public:
  OpRun(const OpCase& op, const Device& device, Precision precision, bool rewrite = true);
  static Plan plan(const OpCase& op, const Device& device, Precision precision, bool rewrite = true);

  /// Runs a step on the batch's first `samples`, and returns "y", each "grad <name>" and the running statistics.
  Tensors results(int64_t samples);
  float loss();

  int64_t batch;
  Trainer trainer;
  std::vector<std::string> parameters;
};

}  // namespace snug::testing
