#include "snug/planner/passes/pieces.h"

#include <algorithm>

#include "snug/ops/move/concat.h"
#include "snug/ops/move/reshape.h"

namespace snug {

Value Piece::section(int axis, Stretch wanted, const std::string& scope) const {
  return wanted == stretch ? value : emit(Section(axis, {wanted.first - stretch.first, wanted.count}), {value}, scope);
}

Stretch share_of(int64_t extent, int64_t index, int64_t count) {
  const int64_t first = extent * index / count;
  return {first, extent * (index + 1) / count - first};
}

void Pieces::append(Value value, int axis, const Piece& piece) { pieces_[{Graph::id(value), axis}].push_back(piece); }

Value Pieces::whole(Value value) {
  const int id = Graph::id(value);
  if (const auto known = wholes_.find(id); known != wholes_.end()) return known->second;
  const auto cut = pieces_.lower_bound({id, 0});
  if (cut == pieces_.end() || cut->first.first != id) return value;
  const TensorType type = type_of(value);
  const std::string scope = Graph::of(value).producer(cut->second.back().value)->scope;
  return wholes_[id] = stretch(value, cut->first.second, {0, type.shape[cut->first.second]}, scope);
}

void Pieces::prepare(Value value, int axis, bool overlaps, int64_t count, const std::string& scope) {
  const Key key{Graph::id(value), axis};
  if (pieces_.contains(key)) return;
  const TensorType type = type_of(value);
  Piece all{{0, type.shape[axis]}, whole(value)};
  const bool made = Graph::of(value).producer(all.value) != nullptr;
  // The tiles' gradients meet at this view before any other joins them, so that `merge_sections` sees them all.
  if (made) all.value = emit(View(type), {all.value}, scope);
  prepared_[key] = all;
  if (!made || !overlaps) return;
  wholes_.try_emplace(key.first, value);
  for (int64_t i = 0; i < count; ++i) {
    const Stretch own = share_of(all.stretch.count, i, count);
    if (own.count > 0) append(value, axis, {own, all.section(axis, own, scope)});
  }
}

Value Pieces::stretch(Value value, int axis, Stretch wanted, const std::string& scope) {
  const Key key{Graph::id(value), axis};
  const auto cut = pieces_.find(key);
  if (cut == pieces_.end()) return prepared_.at(key).section(axis, wanted, scope);
  std::vector<Value> parts;
  for (const Piece& piece : cut->second) {
    const int64_t first = std::max(wanted.first, piece.stretch.first);
    const int64_t end = std::min(wanted.end(), piece.stretch.end());
    if (first < end) parts.push_back(piece.section(axis, {first, end - first}, scope));
  }
  return in_order(emit_joined(parts, axis, scope), type_of(value).axes(), scope);
}

}  // namespace snug
