#pragma once

#include <cmath>
#include <cstdint>

namespace snug::search {

/// SplitMix64. The standard distributions and `std::exp` differ between libraries, and plans must not.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  /// In [0, count).
  int below(int64_t count) { return static_cast<int>(((bits() >> 32) * static_cast<uint64_t>(count)) >> 32); }

  bool one_in(int count) { return below(count) == 0; }

  /// In [0, 1).
  double unit() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

  /// Between 1 / (1 + spread) and 1 + spread, as often below 1 as above.
  double factor(double spread) {
    const double above = 1 + spread * unit();
    return above / (1 + spread * unit());
  }

  /// Close to exponential with mean 1: the logarithm is interpolated between powers of two.
  double exponential() {
    double halvings = 0;
    for (uint64_t coins = bits(); (coins & 1) != 0; coins >>= 1) ++halvings;
    return (halvings + unit()) * (2.0 / 3);
  }

 private:
  uint64_t state_;
};

}  // namespace snug::search
