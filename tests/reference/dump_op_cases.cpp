// Prints each small op case's inputs, weights and results as a line of JSON, for test_ops.py to repeat in PyTorch.
// With the arguments COUNT DEVICE ARCHITECTURE PRECISION, it prints so many crossed attentions for test_attention.py.

#include <nlohmann/json.hpp>

#include <iostream>

#include "tests/support/crossed_attention.h"

namespace snug::testing {
namespace {

nlohmann::json run_case(const OpCase& op, const Device& device, Precision precision) {
  OpRun run(op, device, precision);
  nlohmann::json line{{"name", op.name}, {"freeze_norm", op.freeze_norm}};
  const auto batch = OwnedBatch::random(run.trainer.fields(), op.batch, 1);
  for (const auto& [name, array] : batch.float_tensors) line["inputs"][name] = {array.shape, array.values};
  for (const auto& [name, labels] : batch.label_tensors) line["inputs"][name] = labels;
  for (const std::string& name : run.trainer.weight_names()) {
    const Array weight = run.trainer.weight(name);
    line["weights"][name] = nlohmann::json::array({weight.shape, weight.values});
  }
  line["results"] = run.results(op.batch);
  return line;
}

void print_crossed(int count, const Device& device, Precision precision) {
  for (int seed = 0; seed < count; ++seed) {
    const CrossedAttention c(seed);
    nlohmann::json line = run_case(c.op_case(), device, precision);
    line["options"] = {{"heads", c.heads},   {"key_heads", c.key_heads}, {"head_size", c.head_size},
                       {"packed", c.packed}, {"causal", c.causal},       {"segmented", c.segmented},
                       {"window", c.window}, {"scale", c.scale},         {"dropout", c.dropout}};
    std::cout << line << '\n';
  }
}

}  // namespace
}  // namespace snug::testing

int main(int argc, char** argv) {
  using namespace snug;
  using namespace snug::testing;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (!arguments.empty()) {
    const std::map<std::string, Precision> precisions{
        {"fp32", Precision::fp32}, {"fp16", Precision::fp16}, {"bf16", Precision::bf16}};
    print_crossed(std::stoi(arguments.at(0)),
                  open_device(arguments.at(1), {.architecture = std::stoi(arguments.at(2))}),
                  precisions.at(arguments.at(3)));
    return 0;
  }
  for (const OpCase& op : op_cases()) {
    if (!op.large) std::cout << run_case(op, open_device("cpu"), Precision::fp32) << '\n';
  }
}
