#pragma once

#include <map>

#include "snug/train/check/check_op.h"
#include "snug/train/loop/trainer.h"

namespace snug {

/// A custom op with random inputs, run as a model in the checking mode.
class OpTrial {
 public:
  static constexpr int64_t kSamples = 4;

  struct Setup {
    int64_t first = 0;  // which of the samples to run
    int64_t samples = kSamples;
    int64_t padding = 0;
    Precision precision = Precision::fp32;
    bool in_place = false;
    bool gradients = true;
  };

  struct Result {
    std::vector<float> values;
    bool per_sample = false;
  };
  /// "output", and then each "gradient of input i", which is that of the output's inner product with `probe`.
  using Results = std::map<std::string, Result, std::greater<>>;

  OpTrial(CustomOp op, std::vector<OpInput> inputs);

  Results run(const Device& device, Setup setup) const;

  static std::string gradient_name(size_t input);
  bool has_gradient(size_t input) const { return op.gradient && inputs[input].has_gradient && !inputs[input].classes; }
  /// The weight of an element of the whole output.
  static float probe(int64_t element);

  CustomOp op;
  std::vector<OpInput> inputs;
  std::vector<std::vector<float>> values;  // of each input, for every sample

 private:
  Model model(const Setup& setup) const;
  Value operand(const Scope& root, size_t index) const;
};

}  // namespace snug
