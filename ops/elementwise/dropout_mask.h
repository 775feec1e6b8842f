#pragma once

#include <cmath>

#include "snug/runtime/ir/scalar.h"
#include "snug/runtime/ir/state.h"
#include "snug/runtime/random.h"

namespace snug {

/// What each element of a piece is multiplied by. It follows from the element's place in the whole batch. One random
/// word serves four places, as a word for each would outlast a GPU's memory traffic.
class DropoutMask {
 public:
  DropoutMask() = default;
  /// `sample_elements` is 0 for a tensor that all pieces share.
  DropoutMask(uint64_t key, float rate, int64_t sample_elements)
      : key_(key), sample_elements_(sample_elements), least_draw_(std::lround(rate * 0x1p16)), scale_(1 / (1 - rate)) {}

  constexpr float factor(const PieceInfo& piece, int64_t index) const {
    const uint64_t place = piece.place() * sample_elements_ + index;
    return pick(random_bits(piece.random_key ^ key_, place / 4), place % 4);
  }

  constexpr uint64_t key() const { return key_; }
  /// An element is dropped if its 16 random bits are below this.
  constexpr uint32_t least_draw() const { return least_draw_; }
  constexpr float kept_scale() const { return scale_; }

  /// The same factor as a formula.
  Scalar formula() const;

  /// The same for `Count` elements from `index` on. `Count` is a multiple of 4.
  template <int Count>
  constexpr void factors(const PieceInfo& piece, int64_t index, float (&result)[Count]) const {  // NOLINT(*-c-arrays)
    const uint64_t place = piece.place() * sample_elements_ + index;
    const unsigned shift = place % 4 * 16;
    for (int first = 0; first < Count; first += 4) {
      uint64_t word = random_bits(piece.random_key ^ key_, (place + first) / 4);
      if (shift > 0)
        word = word >> shift | random_bits(piece.random_key ^ key_, (place + first) / 4 + 1) << (64 - shift);
      for (int i = 0; i < 4; ++i) result[first + i] = pick(word, i);
    }
  }

 private:
  constexpr float pick(uint64_t word, uint64_t quarter) const {
    return static_cast<uint32_t>(word >> 16 * quarter & 0xffff) < least_draw_ ? 0 : scale_;
  }

  uint64_t key_ = 0;
  int64_t sample_elements_ = 0;
  uint32_t least_draw_ = 0;
  float scale_ = 1;
};

}  // namespace snug
