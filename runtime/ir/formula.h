#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "snug/runtime/ir/scalar.h"

// What a Scalar is made of, and the algebra on it.
namespace snug {

enum class Primitive : uint8_t {
  // Leaves.
  number,
  operand,
  draw,           // 16 random bits, from the element's place in the whole batch
  real,           // whether the element belongs to a real sample, and not to padding
  inside,         // whether the element lies in a box
  samples,        // the real ones of the micro-batch
  batch_samples,  // and of the batch
  // Of one argument.
  from_integer,  // an int32 is loaded as its bits, so that a copy keeps all of them
  to_integer,    // and stored so
  round_f16,
  round_bf16,
  abs,
  floor,
  sqrt,
  rsqrt,
  fast_reciprocal,  // these two may be 2 ulps off, and take denormals for 0
  fast_exp2,
  exp,
  log,
  log1p,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  // Of two.
  add,
  subtract,
  multiply,
  divide,
  pow,
  minimum,
  maximum,
  less,
  less_equal,
  equal,
  not_equal,
  // Of three.
  fma,
  where,
};

constexpr bool is_comparison(Primitive kind) { return kind >= Primitive::less && kind <= Primitive::not_equal; }

struct Scalar::Term {
  Primitive kind = Primitive::number;
  std::vector<Scalar> arguments;
  float number = 0;
  int operand = 0;
  uint64_t key = 0;             // of a draw
  int64_t sample_elements = 0;  // for a draw; 0 in a tensor that all micro-batches share
  int depth = 0;
  // For a draw in a tile: the strides of the whole tensor, and the place in it of the tile's first element.
  std::vector<int64_t> whole_strides;
  int64_t first_place = 0;
};

Scalar leaf(Scalar::Term term);
inline Scalar operand_at(int index) { return leaf({.kind = Primitive::operand, .operand = index}); }
/// Folds numbers and factors of 1.
Scalar compute(Primitive kind, std::vector<Scalar> arguments);

inline bool is_number(const Scalar& x, float number) {
  return x.term().kind == Primitive::number && x.term().number == number;
}

/// `formula` with each term that `rule` has a replacement for replaced.
Scalar substitute(const Scalar& formula, const std::function<std::optional<Scalar>(const Scalar&)>& rule);
std::set<int> operands_of(const Scalar& formula);
std::vector<double> numbers_of(const Scalar& formula);
/// Whether it has a leaf that needs the micro-batch's PieceInfo.
bool reads_piece(const Scalar& formula);

/// By that operand, with PyTorch's choices at kinks.
Scalar derivative(const Scalar& formula, int operand);
/// gradient * slope. A gradient of 0 stays 0 even at an infinite slope, so padding and elements that `where` dropped
/// leak no NaN.
Scalar carry(const Scalar& gradient, const Scalar& slope);

}  // namespace snug
