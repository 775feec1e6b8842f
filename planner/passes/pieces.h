#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "snug/runtime/ir/tile.h"

namespace snug {

/// A stretch of a tensor, as a value of its own.
struct Piece {
  Stretch stretch;
  Value value;

  /// A stretch that lies within it.
  Value section(int axis, Stretch wanted, const std::string& scope) const;
};

/// Of `count` nearly equal stretches that cover an axis. It is empty if there are too few places.
Stretch share_of(int64_t extent, int64_t index, int64_t count);

/// The values of a graph that is being tiled. Each is held whole, or in pieces that do not overlap, and the other form
/// is made when somebody needs it.
class Pieces {
 public:
  void replace(Value value, Value whole) { wholes_[Graph::id(value)] = whole; }
  /// The next along the axis.
  void append(Value value, int axis, const Piece& piece);

  Value whole(Value value);
  /// Before tiles take stretches of it. If those overlap, they are put together from `count` pieces, so that the
  /// gradients add up in those pieces and not in whole tensors.
  void prepare(Value value, int axis, bool overlaps, int64_t count, const std::string& scope);
  Value stretch(Value value, int axis, Stretch wanted, const std::string& scope);

 private:
  using Key = std::pair<int, int>;  // a value and an axis

  std::map<int, Value> wholes_;
  std::map<Key, std::vector<Piece>> pieces_;
  std::map<Key, Piece> prepared_;  // those that are not in pieces
};

}  // namespace snug
