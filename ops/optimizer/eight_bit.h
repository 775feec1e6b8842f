#pragma once

#include <bit>

#include "snug/ops/optimizer/update.h"
#include "snug/runtime/random.h"

namespace snug {

/// AdamW with a byte for each moment:
/// (n weights, n means' codes, n squares' codes, n bases, n gradients, UpdateScalars) -> all but the gradients
///
/// A moment's level is its float cut to 3 bits of mantissa, and its code is the level less its block's base. So the
/// levels do not move with the base, and a moment that does not change is not rounded again. Rounding is stochastic,
/// as the squares move far less than a level in one step.
class EightBitUpdate final : public Op {
 public:
  static constexpr int kBlock = 256;
  /// Smaller parameters, which are biases and norms, keep FP32 moments.
  static constexpr int64_t kLeastElements = 4096;

  struct Parameter {
    float* weights;
    uint64_t* means;  // padded to whole blocks, as the squares are
    uint64_t* squares;
    float* bases;  // two for each block
    const float* gradients;
    int64_t length;
    int64_t elements;  // rounded up to whole blocks
    int row;
  };

  /// The moments of the eight elements whose codes share a word.
  struct Octet {
    static constexpr int kWidth = 8;
    static constexpr int kDropped = 20;  // bits of a float
    static constexpr int kMeanCodes = 127;
    static constexpr int kSquareCodes = 255;

    float means[kWidth] = {};    // NOLINT(*-c-arrays)
    float squares[kWidth] = {};  // NOLINT(*-c-arrays)

    static constexpr int level_of(float x, uint32_t noise) {
      return static_cast<int>(((std::bit_cast<uint32_t>(x) & 0x7fffffff) + (noise & 0xfffff)) >> kDropped);
    }
    static constexpr float value_of(int code, int base) {
      return code == 0 ? 0 : std::bit_cast<float>(static_cast<uint32_t>(base + code) << kDropped);
    }

    static constexpr Octet load(const Parameter& parameter, int64_t first) {
      const float* bases = parameter.bases + first / kBlock * 2;
      const uint64_t mean_codes = parameter.means[first / kWidth];
      const uint64_t square_codes = parameter.squares[first / kWidth];
      Octet octet;
      for (int i = 0; i < kWidth; ++i) {
        const auto mean = static_cast<int>(mean_codes >> 8 * i & 0xff);
        octet.means[i] = value_of(mean & kMeanCodes, static_cast<int>(bases[0])) * (mean > kMeanCodes ? -1.F : 1.F);
        octet.squares[i] = value_of(static_cast<int>(square_codes >> 8 * i & 0xff), static_cast<int>(bases[1]));
      }
      return octet;
    }

    /// Raises the two levels to the highest that these moments can be rounded to.
    constexpr void raise(int& mean_top, int& square_top) const {
      for (int i = 0; i < kWidth; ++i) {
        const int mean = level_of(means[i], ~0U);
        const int square = level_of(squares[i], ~0U);
        mean_top = mean > mean_top ? mean : mean_top;
        square_top = square > square_top ? square : square_top;
      }
    }

    /// A mean that is too small for its block becomes 0. A square does not, as steps are divided by its root.
    constexpr void store(const Parameter& parameter, int64_t first, int mean_top, int square_top, uint64_t key) const {
      uint64_t mean_codes = 0;
      uint64_t square_codes = 0;
      for (int i = 0; i < kWidth; ++i) {
        const uint64_t noise = random_bits(key, first + i);
        const int mean = level_of(means[i], static_cast<uint32_t>(noise)) - (mean_top - kMeanCodes);
        const int square = level_of(squares[i], static_cast<uint32_t>(noise >> 32)) - (square_top - kSquareCodes);
        if (mean > 0) mean_codes |= static_cast<uint64_t>(mean | (means[i] < 0 ? 0x80 : 0)) << 8 * i;
        if (squares[i] > 0) square_codes |= static_cast<uint64_t>(square > 0 ? square : 1) << 8 * i;
      }
      parameter.means[first / kWidth] = mean_codes;
      parameter.squares[first / kWidth] = square_codes;
      if (first % kBlock != 0) return;
      parameter.bases[first / kBlock * 2] = static_cast<float>(mean_top - kMeanCodes);
      parameter.bases[first / kBlock * 2 + 1] = static_cast<float>(square_top - kSquareCodes);
    }
  };

  /// `rows` has each parameter's row of the PaceTable.
  explicit EightBitUpdate(std::vector<int> rows) : rows_(std::move(rows)) {}

  /// The three states that go with a parameter, by what they append to its name.
  static std::vector<std::pair<std::string, TensorType>> states_for(const TensorType& parameter);
  static constexpr uint64_t key_for(const UpdateScalars& step, int row) { return random_bits(*step.updates, row); }

  std::string_view name() const override { return "adamw8bit"; }
  std::vector<TensorType> infer(Types inputs) const override {
    return {inputs.begin(), inputs.begin() + 4 * std::ssize(rows_)};
  }
  Traits traits() const override { return {.writes_state = true}; }
  SNUG_KERNELS;

 private:
  std::vector<Parameter> parameters(const Call& call) const;

  std::vector<int> rows_;
};

}  // namespace snug
