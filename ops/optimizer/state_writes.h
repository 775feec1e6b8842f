#pragma once

#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

// The ops that move values into states. Each takes many tensors at once, as launches cost more than small copies.
namespace snug {

/// A part of a tensor that these ops read or write starts at a multiple of this many elements.
inline constexpr int64_t kPartAlignment = 8;

/// (n FP32 states, n values, piece): the first piece sets each state to its value, and later ones add to it.
class Accumulate final : public Op {
 public:
  /// State i takes the part of value i that starts at the element `parts[i]`.
  explicit Accumulate(std::vector<int64_t> parts) : parts(std::move(parts)) {}

  std::string_view name() const override { return "accumulate"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

  std::vector<int64_t> parts;

 private:
  Tensor part(const Call& call, size_t index) const;
};

/// piece -> Accumulate's rule as two factors in device memory, which is the form that cuBLAS takes.
class Carry final : public Op {
 public:
  struct Factors {
    alignas(16) float of_value = 1;
    alignas(16) float of_state = 0;

    static constexpr Factors of(const PieceInfo& piece) { return {1, piece.first == 0 ? 0.F : 1.F}; }
  };

  std::string_view name() const override { return "carry"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {{{sizeof(Factors)}, DType::u8}}; }
  SNUG_KERNELS;
};

/// (n states, n values, [skip]): copies each value into its state, unless `skip` is given and not 0.
class Assign final : public Op {
 public:
  std::string_view name() const override { return "assign"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;
};

/// (states of one 16-bit type, FP32 values): casts each value into its place.
class AssignNarrowed final : public Op {
 public:
  struct Place {
    size_t state = 0;
    int64_t first = 0;
  };

  explicit AssignNarrowed(std::vector<Place> places) : places_(std::move(places)) {}

  std::string_view name() const override { return "cast"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {inputs.begin(), inputs.end() - std::ssize(places_)};
  }
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

 private:
  Tensor target(const Call& call, size_t value) const;

  std::vector<Place> places_;
};

/// FP32 values -> each in a 16-bit type.
class NarrowAll final : public Op {
 public:
  explicit NarrowAll(DType dtype) : dtype_(dtype) {}

  std::string_view name() const override { return "cast"; }
  std::vector<TensorType> infer(Types inputs) const override;
  SNUG_KERNELS;

 private:
  DType dtype_;
};

/// (an FP32 state over the whole batch, a piece's value, piece): copies the real samples to their place.
class Collect final : public Op {
 public:
  /// A tile has `run` of every `pitch` elements of the piece's value, from `first` on.
  struct Place {
    int64_t run = 0;
    int64_t pitch = 0;
    int64_t first = 0;

    constexpr int64_t of(int64_t index) const { return run == 0 ? index : index / run * pitch + first + index % run; }
  };

  Collect() = default;
  explicit Collect(const Place& place) : place_(place) {}

  std::string_view name() const override { return "collect"; }
  std::vector<TensorType> infer(Types inputs) const override;
  Traits traits() const override { return {.writes_state = true}; }
  std::shared_ptr<TileReader> tile_reader(const Node& node, int input, int axis) const override;
  SNUG_KERNELS;

 private:
  Place place_;
};

}  // namespace snug
