#pragma once

#include <array>
#include <span>

#include "snug/runtime/ir/op.h"
#include "snug/runtime/ir/state.h"

// QLoRA's 4-bit normal floats (Dettmers and others, 2023).
namespace snug {

/// Quantiles of the normal distribution, with an exact 0.
inline constexpr std::array<float, 16> kNf4Levels{-1.0F,
                                                  -0.6961928009986877F,
                                                  -0.5250730514526367F,
                                                  -0.39491748809814453F,
                                                  -0.28444138169288635F,
                                                  -0.18477343022823334F,
                                                  -0.09105003625154495F,
                                                  0.0F,
                                                  0.07958029955625534F,
                                                  0.16093020141124725F,
                                                  0.24611230194568634F,
                                                  0.33791524171829224F,
                                                  0.44070982933044434F,
                                                  0.5626170039176941F,
                                                  0.7229568362236023F,
                                                  1.0F};

struct Nf4Block {
  float scale;  // the largest magnitude
  /// Element i has the level that bits 4 (i % 8) and up of word i / 8 name.
  std::array<uint32_t, kNf4Block / 8> words;
};
static_assert(sizeof(Nf4Block) == kNf4BlockBytes);

/// The last block may be short.
void pack_nf4(std::span<const float> values, Nf4Block* blocks);
void unpack_nf4(const Nf4Block* blocks, std::span<float> values);

/// A 4-bit weight's blocks -> the weight.
class Dequantize final : public Op {
 public:
  explicit Dequantize(TensorType result) : result_(std::move(result)) {}

  std::string_view name() const override { return "dequantize"; }
  std::vector<TensorType> infer(Types /*inputs*/) const override { return {result_}; }
  SNUG_KERNELS;

 private:
  TensorType result_;
};

}  // namespace snug
