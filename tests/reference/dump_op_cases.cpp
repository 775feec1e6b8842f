// Prints each small op case's inputs, weights and results as a line of JSON, for test_ops.py to repeat in PyTorch.

#include <nlohmann/json.hpp>

#include <iostream>

#include "tests/support/op_cases.h"

int main() {
  using namespace snug;
  using namespace snug::testing;
  for (const OpCase& op : op_cases()) {
    if (op.large) continue;
    OpRun run(op, open_device("cpu"), Precision::fp32);
    nlohmann::json line{{"name", op.name}, {"freeze_norm", op.freeze_norm}};
    const auto batch = OwnedBatch::random(run.trainer.fields(), op.batch, 1);
    for (const auto& [name, array] : batch.float_tensors) line["inputs"][name] = {array.shape, array.values};
    for (const auto& [name, labels] : batch.label_tensors) line["inputs"][name] = labels;
    for (const std::string& name : run.trainer.weight_names()) {
      const Array weight = run.trainer.weight(name);
      line["weights"][name] = nlohmann::json::array({weight.shape, weight.values});
    }
    line["results"] = run.results(op.batch);
    std::cout << line << '\n';
  }
}
