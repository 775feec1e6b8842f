#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

// Randomness is a pure function of a key and a place, so repeating or splitting work cannot change it.
namespace snug {

/// SplitMix64's output at `place` in the stream `key`. Also derives one key from another.
constexpr uint64_t random_bits(uint64_t key, uint64_t place) {
  uint64_t bits = key + (place + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

constexpr uint64_t random_key(uint64_t seed, std::string_view name) {
  uint64_t key = random_bits(seed, 0);
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

/// In [0, 1).
constexpr float random_uniform(uint64_t key, uint64_t place) {
  return static_cast<float>(random_bits(key, place) >> 40) * 0x1p-24F;
}

inline float random_normal(uint64_t key, uint64_t place) {
  const float radius = std::sqrt(-2 * std::log(1 - random_uniform(key, 2 * place)));
  return radius * std::cos(2 * std::numbers::pi_v<float> * random_uniform(key, 2 * place + 1));
}

}  // namespace snug
