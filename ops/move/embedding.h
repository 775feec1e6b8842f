#pragma once

#include "snug/runtime/ir/op.h"

namespace snug {

/// (table, ids) -> the table's rows in `dtype`, so that the table is never cast. An id outside it gives zeros.
class Embedding final : public Op {
 public:
  Embedding(DType dtype, int64_t padding) : dtype_(dtype), padding_(padding) {}

  std::string_view name() const override { return "embedding"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.picks = true}; }
  void gradient(Backprop& step) const override;
  SNUG_KERNELS;

 private:
  DType dtype_;
  int64_t padding_;  // or -1
};

/// (dy, ids) -> [slices * count, features]: the table's gradient from each slice of the ids. A small table has several
/// slices, as it has too few rows to share among a GPU's blocks. Accumulating, it is (state, dy, ids, Carry), and
/// leaves alone the rows that a later piece does not name.
class EmbeddingGradient final : public Op {
 public:
  struct Form {
    int64_t count = 0;
    int64_t padding = -1;
    int64_t slices = 1;
    bool accumulates = false;
  };

  explicit EmbeddingGradient(const Form& form) : form(form) {}

  std::string_view name() const override { return "embedding_gradient"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = form.accumulates}; }
  SNUG_KERNELS;

  const Form form;
};

}  // namespace snug
