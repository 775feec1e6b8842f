#include "snug/ops/linear/product_cpu.h"

#include <array>

// Eigen then packs a tile on the thread's stack, and never calls malloc.
#define EIGEN_STACK_ALLOCATION_LIMIT (1 << 19)
#include <Eigen/Core>

#include <algorithm>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/cpu/parallel.h"

namespace snug::cpu {
namespace {

constexpr int64_t kSide = 264;  // a multiple of Eigen's register blocks for AVX2
constexpr int64_t kDepth = 288;
constexpr int64_t kWantedTasks = 16;

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Factor = Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

struct Scratch {
  alignas(64) std::array<float, kSide * kDepth> left;
  alignas(64) std::array<float, kSide * kDepth> right;
  alignas(64) std::array<float, kSide * kSide> result;
};

// The even size of the fewest parts of at most `limit`.
int64_t part_size(int64_t extent, int64_t limit) {
  return std::min(limit, round_up(ceil_div(extent, ceil_div(extent, limit)), 8));
}

class Tiling {
 public:
  explicit Tiling(const ProductShape& shape)
      : shape_(shape), rows_(part_size(shape.rows, kSide)), columns_(part_size(shape.columns, kSide)) {}

  int64_t count() const { return shape_.count * down() * across(); }
  int64_t elements() const { return rows_ * columns_; }
  int64_t depth_slices() const {
    return std::max<int64_t>(1, std::min(kWantedTasks / count(), shape_.depth / (2 * kDepth)));
  }
  Tile at(int64_t index) const {
    const int64_t row = index / across() % down() * rows_;
    const int64_t column = index % across() * columns_;
    return {index / (across() * down()), row, std::min(rows_, shape_.rows - row), column,
            std::min(columns_, shape_.columns - column)};
  }

 private:
  int64_t down() const { return ceil_div(shape_.rows, rows_); }
  int64_t across() const { return ceil_div(shape_.columns, columns_); }

  ProductShape shape_;
  int64_t rows_;
  int64_t columns_;
};

Factor fetch(const Operand& operand, Tile tile, float* scratch) {
  if (operand.transposed) tile = {tile.product, tile.column, tile.columns, tile.row, tile.rows};
  const RowMajor found = operand.load(tile, scratch);
  return {found.data, tile.rows, tile.columns, Eigen::OuterStride<>(found.stride)};
}

void multiply_tile(const Operand& left, const Operand& right, const Tile& tile, int64_t begin, int64_t end,
                   Scratch& scratch, float* target) {
  Eigen::Map<Matrix> result(target, tile.rows, tile.columns);
  result.setZero();
  if (begin >= end) return;
  const int64_t step = part_size(end - begin, kDepth);
  for (int64_t at = begin; at < end; at += step) {
    const int64_t depth = std::min(step, end - at);
    const Factor a = fetch(left, {tile.product, tile.row, tile.rows, at, depth}, scratch.left.data());
    const Factor b = fetch(right, {tile.product, at, depth, tile.column, tile.columns}, scratch.right.data());
    if (left.transposed && right.transposed) {
      result.noalias() += a.transpose() * b.transpose();
    } else if (left.transposed) {
      result.noalias() += a.transpose() * b;
    } else if (right.transposed) {
      result.noalias() += a * b.transpose();
    } else {
      result.noalias() += a * b;
    }
  }
}

}  // namespace

Bytes product_workspace(const ProductShape& shape) {
  const Tiling tiles(shape);
  const int64_t slices = tiles.depth_slices();
  return slices == 1 ? 0 : tiles.count() * slices * tiles.elements() * static_cast<Bytes>(sizeof(float));
}

void multiply(const ProductShape& shape, const Operand& left, const Operand& right,
              const std::function<void(const Tile&, const float*)>& store, std::span<std::byte> workspace) {
  const Tiling tiles(shape);
  const int64_t slices = workspace.empty() ? 1 : tiles.depth_slices();
  const int64_t slice_depth = ceil_div(shape.depth, slices);
  const auto partial = [&](int64_t task) {
    return reinterpret_cast<float*>(workspace.data()) + task * tiles.elements();
  };

  parallel_for(tiles.count() * slices, 1, [&](int64_t task, int64_t /*one*/) {
    Scratch scratch;
    const Tile tile = tiles.at(task / slices);
    const int64_t begin = task % slices * slice_depth;
    float* target = slices == 1 ? scratch.result.data() : partial(task);
    multiply_tile(left, right, tile, begin, std::min(shape.depth, begin + slice_depth), scratch, target);
    if (slices == 1) store(tile, target);
  });
  if (slices == 1) return;
  parallel_for(tiles.count(), 1, [&](int64_t index, int64_t /*one*/) {
    const Tile tile = tiles.at(index);
    const auto slice = [&](int64_t i) {
      return Eigen::ArrayXf::Map(partial(index * slices + i), tile.rows * tile.columns);
    };
    for (int64_t i = 1; i < slices; ++i) slice(0) += slice(i);
    store(tile, partial(index * slices));
  });
}

}  // namespace snug::cpu
