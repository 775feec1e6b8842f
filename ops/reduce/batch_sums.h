#pragma once

#include "snug/runtime/ir/graph.h"

// A piece holds only its part of a sum over the batch's samples. These convert between parts and wholes, so that a loss
// means the same however the batch is split.
namespace snug {

/// (x, piece) -> x times or over the piece's share of the batch, which is exactly 1 unless the batch is split.
class Rescale final : public Op {
 public:
  Rescale(bool to_part, std::string name) : to_part_(to_part), name_(std::move(name)) {}

  static constexpr float factor(bool to_part, const PieceInfo& piece) {
    const auto part = static_cast<float>(piece.samples);
    const auto batch = static_cast<float>(piece.batch_samples);
    return to_part ? part / batch : batch / part;
  }

  std::string_view name() const override { return name_; }
  std::vector<TensorType> infer(Types inputs) const override { return {inputs[0]}; }
  Traits traits() const override {
    return {.overwrites = {{0, 0}}, .samples = to_part_ ? Samples::summed : Samples::none};
  }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  bool to_part_;
  std::string name_;
};

/// The states that a value is computed from.
struct Origins {
  bool weights = false;
  bool batch = false;
};
Origins origins_of(Value value);

/// `value` as the op `reader` needs it, if that is not linear in it. A sum of inputs alone is taken over the whole
/// batch before the first piece. Any other sum is scaled up from the piece's part, which couples the samples.
Value whole(Value value, std::string_view reader);

/// The piece's part of a value that is the same in every piece. Other values are returned as they are.
Value part_of(Value value);

}  // namespace snug
