#pragma once

#include "snug/runtime/ir/graph.h"

namespace snug {

/// What an op's gradient rule sees of the backward pass.
class Backprop {
 public:
  Backprop(Node node, Value output_gradient, std::vector<bool> wanted)
      : node_(std::move(node)), gradient_(output_gradient), wanted_(std::move(wanted)), results_(wanted_.size()) {}

  Value input(int index) const { return node_.inputs[index]; }
  Value output(int index = 0) const { return node_.outputs[index]; }
  const std::string& scope() const { return node_.scope; }
  Value piece_info() const { return Graph::of(gradient_).piece_info(); }

  /// The gradient of the first output.
  Value gradient() const { return gradient_; }
  /// Whether a trained parameter depends on this input's gradient.
  bool wants(int index) const { return wanted_[index]; }
  void set(int index, Value gradient) {
    if (wants(index)) results_[index] = gradient;
  }
  Value result(int index) const { return results_[index]; }

 private:
  Node node_;
  Value gradient_;
  std::vector<bool> wanted_;
  std::vector<Value> results_;
};

}  // namespace snug
