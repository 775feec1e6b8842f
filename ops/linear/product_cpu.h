#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "snug/runtime/bytes.h"

namespace snug::cpu {

/// `count` independent products of [rows x depth] by [depth x columns].
struct ProductShape {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t count = 1;
};

/// A rectangle of one product's matrix.
struct Tile {
  int64_t product = 0;
  int64_t row = 0;
  int64_t rows = 0;
  int64_t column = 0;
  int64_t columns = 0;
};

struct RowMajor {
  const float* data = nullptr;
  int64_t stride = 0;
};

/// A matrix that is fetched a tile at a time, so a convolution's patches never exist whole.
struct Operand {
  /// Returns the tile where it lies, or after writing it to the scratch floats.
  std::function<RowMajor(const Tile&, float* scratch)> load;
  /// Whether `load` serves the factor's transpose.
  bool transposed = false;
};

/// The workspace with which a product of few tiles is also split along its depth.
Bytes product_workspace(const ProductShape& shape);

/// Multiplies on all cores, and hands each finished tile to `store`, densely packed. `workspace` may be empty. The
/// order of additions follows from the shape alone.
void multiply(const ProductShape& shape, const Operand& left, const Operand& right,
              const std::function<void(const Tile&, const float*)>& store, std::span<std::byte> workspace = {});

}  // namespace snug::cpu
