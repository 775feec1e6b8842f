#pragma once

#include <snug/snug.h>

namespace fcos {

inline constexpr int64_t kClasses = 3;
inline constexpr int64_t kBackground = -100;  // one_hot gives it zeros
inline constexpr std::array<int64_t, 5> kStrides{8, 16, 32, 64, 128};

struct Settings {
  bool toy_backbone = false;
  snug::Size2 size{800, 1333};
  int64_t channels = 256;
  int tower_depth = 4;
};

/// Takes bytes as "inputs", and for each location of each level "labels", "boxes" and "centres".
snug::Model detector(const Settings& settings, snug::Size2 size);

}  // namespace fcos
