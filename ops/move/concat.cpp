#include "snug/ops/move/concat.h"

#include <algorithm>

#include "snug/ops/checks.h"
#include "snug/ops/dense.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

Traits traits_of_copy() {
  return {.linearity = Linearity::all_inputs, .moves = true, .any_order = true, .fits_half = true};
}

std::shared_ptr<const Loop> copy_into(const TensorType& result, LoopBuilder& builder, std::vector<Access> parts) {
  builder.write({result, builder.load(result.dtype, std::move(parts)), result.strides()});
  return std::make_shared<Loop>(builder.finish());
}

}  // namespace

std::vector<TensorType> Concat::infer(Types inputs) const {
  return {with_extent(*std::ranges::max_element(inputs, {}, &TensorType::elements), axis, extent)};
}

Traits Concat::traits() const { return traits_of_copy(); }

void Concat::gradient(Backprop& step) const {
  for (int i = 0; i < std::ssize(stretches); ++i) {
    if (step.wants(i)) step.set(i, emit(Section(axis, stretches[i]), {step.gradient()}, step.scope()));
  }
}

std::optional<TileRecipe> Concat::tile(const Node& node, const AxisPart& part) const {
  if (part.axis != axis) return TileRecipe{.inputs = same_parts(node, part)};
  // A part that lies in a gap still needs an input, and so reaches to the nearest.
  const int64_t first = std::min(part.stretch.first, stretches.back().end() - 1);
  const auto next = std::ranges::find_if(stretches, [&](const Stretch& own) { return own.end() > first; });
  const int64_t end = std::max(part.stretch.end(), next->first + 1);
  TileRecipe tile{.made = Stretch{first, end - first}};
  std::vector<Stretch> kept;
  for (const Stretch& own : stretches) {
    const int64_t from = std::max(first, own.first);
    const int64_t count = std::max<int64_t>(0, std::min(end, own.end()) - from);
    tile.inputs.push_back({axis, {from - own.first, count}});
    if (count > 0) kept.push_back({from - first, count});
  }
  tile.op = std::make_shared<Concat>(axis, end - first, kept);
  return tile;
}

std::shared_ptr<const Loop> Concat::loop(Types inputs) const {
  const TensorType result = infer(inputs)[0];
  LoopBuilder builder(result.shape);
  std::vector<Access> parts;
  for (int i = 0; i < std::ssize(stretches); ++i) {
    const Shape strides = inputs[i].strides();
    Access& part = parts.emplace_back(builder.access(i, strides, -stretches[i].first * strides[axis]));
    part.first[axis] = stretches[i].first;
    part.end[axis] = stretches[i].end();
  }
  return copy_into(result, builder, parts);
}

std::vector<TensorType> Section::infer(Types inputs) const { return {with_extent(inputs[0], axis, stretch.count)}; }

Traits Section::traits() const { return traits_of_copy(); }

void Section::gradient(Backprop& step) const {
  step.set(0, emit(Concat(axis, step.input(0).shape()[axis], {stretch}), {step.gradient()}, step.scope()));
}

std::optional<TileRecipe> Section::tile(const Node& node, const AxisPart& part) const {
  if (part.axis != axis) return TileRecipe{.inputs = {part}};
  return TileRecipe{std::make_shared<View>(with_extent(type_of(node.inputs[0]), axis, part.stretch.count)),
                    {{axis, {stretch.first + part.stretch.first, part.stretch.count}}}};
}

std::shared_ptr<const Loop> Section::loop(Types inputs) const {
  const TensorType result = infer(inputs)[0];
  const Shape strides = inputs[0].strides();
  LoopBuilder builder(result.shape);
  return copy_into(result, builder, {builder.access(0, strides, stretch.first * strides[axis])});
}

Concat end_to_end(Types parts, int axis) {
  std::vector<Stretch> stretches;
  int64_t extent = 0;
  for (const TensorType& part : parts) extent = stretches.emplace_back(Stretch{extent, part.shape[axis]}).end();
  return {axis, extent, stretches};
}

Value emit_joined(std::vector<Value> parts, int axis, const std::string& scope) {
  while (parts.size() > 1) {
    std::vector<Value> joined;
    for (size_t first = 0; first < parts.size(); first += Concat::kMostParts) {
      const std::vector run(parts.begin() + first, parts.begin() + std::min(first + Concat::kMostParts, parts.size()));
      joined.push_back(run.size() == 1 ? run[0] : emit(end_to_end(types_of(run), axis), run, scope));
    }
    parts = std::move(joined);
  }
  return parts[0];
}

Value concat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) reject("concat: needs at least 1 part");
  const TensorType first = type_of(parts[0]);
  DType dtype = first.dtype;
  checked("", "concat", parts, [&] {
    axis = axis_index(first.shape, axis);
    for (const Value part : parts) {
      const TensorType type = type_of(part);
      if (type.rank() != first.rank() || with_extent(type, axis, first.shape[axis]).shape != first.shape) {
        reject("{} and {} differ in more than axis {}", to_string(first.shape), to_string(type.shape), axis);
      }
      axis_within_sample(part, axis);
      if (type.dtype == first.dtype) continue;
      if (!type.is_float() || !first.is_float()) {
        reject("cannot join {} and {}", to_string(first.dtype), to_string(type.dtype));
      }
      dtype = DType::f32;
    }
  });
  if (parts.size() == 1) return parts[0];
  std::vector<Value> alike(parts.size());
  // The result is a piece's part of a sum only if all that it joins are.
  const bool sums = std::all_of(parts.begin(), parts.end(), [](Value v) { return samples_of(v) == Samples::summed; });
  std::transform(parts.begin(), parts.end(), alike.begin(),
                 [&](Value part) { return cast(sums ? part : whole(part, "concat"), dtype); });
  keep_samples_slowest(alike);
  return emit_joined(alike, axis);
}

}  // namespace snug
