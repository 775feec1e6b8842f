#pragma once

#include "snug/planner/input_uses.h"

// The planner calls a model once for each size of micro-batch, and the budget picks among the results. So they must all
// be one model.
namespace snug {

/// Compares the model's traces with that of the whole batch. The request must outlive it.
class SameModel {
 public:
  /// A state or an op, without its number of samples.
  struct Part {
    std::string label;
    size_t form = 0;  // both are hashes
    size_t numbers = 0;
  };
  using Outline = std::vector<Part>;

  /// Throws InputError if the model differs from call to call, or if a number in it follows the batch's size.
  explicit SameModel(const Request& request);

  /// By variant.
  const std::vector<InputUses>& input_uses() const { return input_uses_; }
  /// Names the first op or tensor that is another at this size, which like batch norm forbids that split.
  const std::string& difference_at(int64_t micro_batch);

 private:
  const Request& request_;
  std::vector<Outline> wholes_;  // by variant, and then by mode
  std::vector<InputUses> input_uses_;
  std::map<int64_t, std::string> differences_;
};

}  // namespace snug
