#include <algorithm>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// A Python index, clamped as a slice's is.
int64_t slice_start(const Call& call, int64_t extent) {
  const int64_t start = call.integer("start");
  return std::clamp<int64_t>(start < 0 ? start + extent : start, 0, extent);
}

int64_t picked_index(const Call& call) {
  const int64_t index = call.integer("index");
  return index < 0 ? index + call[0].extent(call.axis()) : index;
}

int64_t extent_in(const Shape& shape, int axis) {
  if (axis >= std::ssize(shape)) reject("{} has no axis {}", to_string(shape), axis);
  return shape[axis];
}

// A write through a permuted view comes back with "inverse".
Tensor permuted(const Call& call, const std::vector<int>& axes) {
  std::vector<int> back = axes_from(0, static_cast<int>(axes.size()));
  std::ranges::sort(back, {}, [&](int place) { return axes[place]; });
  return permute(call[0], call.flag("inverse") ? back : axes);
}

std::vector<int> named_axes(const Call& call, std::string_view name) {
  std::vector<int> axes;
  for (const int64_t index : call.integers(name)) axes.push_back(call[0].axis(index));
  return axes;
}

Tensor moved_axes(const Call& call) {
  const std::vector<int> from = named_axes(call, "source");
  const std::vector<int> to = named_axes(call, "destination");
  std::vector<int> axes = axes_from(0, call[0].rank());
  std::erase_if(axes, [&](int axis) { return std::ranges::count(from, axis) > 0; });
  for (int place = 0; place < call[0].rank(); ++place) {
    const size_t moved = std::ranges::find(to, place) - to.begin();
    if (moved < std::min(from.size(), to.size()) && place <= std::ssize(axes))
      axes.insert(axes.begin() + place, from[moved]);
  }
  return permuted(call, axes);
}

std::vector<Tensor> parts_in_turn(const Call& call) {
  const int axis = call.axis();
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (size_t i = 0; i < call.statement.outputs.size(); ++i) {
    const int64_t count = call.is("unbind") ? 1 : extent_in(call.result(i).shape, axis);
    parts.push_back(call.is("unbind") ? select(call[0], axis, start) : slice(call[0], axis, start, count));
    start += count;
  }
  return parts;
}

Tensor with_part(const Tensor& x, int axis, int64_t start, int64_t step, const Tensor& part) {
  const int64_t count = part.extent(axis);
  if (element_count(part.shape) == 0) return x;
  if (step == 1 || count == 1)
    return concat({slice(x, axis, 0, start), part, slice(x, axis, start + count, x.shape[axis] - start - count)}, axis);
  if (step < 1 || step > x.extent(axis)) reject("its step cannot be {}", step);
  const auto spaced = [&](const Tensor& values) {
    const Tensor apart = flatten(pad_axis(unsqueeze(values, axis + 1), axis + 1, 0, step - 1), axis, axis + 1);
    return pad_axis(apart, axis, start, x.shape[axis] - start - count * step);
  };
  Shape along(x.rank(), 1);
  along[axis] = count;
  return where(spaced(filled(along, 1, Kind::boolean)), spaced(part), x);
}

Tensor squeezed(const Call& call) {
  Tensor x = call[0];
  const std::vector<int> axes = call.axes();
  for (size_t i = axes.size(); i-- > 0;) x = squeeze(x, axes[i]);
  return x;
}

}  // namespace

void add_views(Table& table) {
  // The plan's precision decides among the float types, and a result takes the file's kind anyway.
  table.add(
      "alias clone contiguous to _to_copy type_as lift_fresh lift_fresh_copy requires_grad positive resolve_conj "
      "resolve_neg",
      [](const Call& call) { return call[0]; });
  table.add("detach", [](const Call& call) { return detach(call[0]); });
  table.add("view view_as _unsafe_view reshape reshape_as flatten unflatten ravel atleast_1d atleast_2d atleast_3d",
            [](const Call& call) {
              if (call.has("dtype")) reject("it reads a tensor's bits as another type");
              return reshape(call[0], call.shape());
            });
  table.add("squeeze", squeezed);
  table.add("unsqueeze",
            [](const Call& call) { return unsqueeze(call[0], unsqueeze(call[0], 0).axis(call.integer("dim"))); });
  table.add("expand expand_as broadcast_to", [](const Call& call) { return expand(call[0], call.shape()); });
  table.add("broadcast_tensors", [](const Call& call) {
    std::vector<Tensor> tensors = call.list("tensors");
    for (Tensor& x : tensors) x = expand(x, call.shape());
    return tensors;
  });

  table.add("permute", [](const Call& call) { return permuted(call, named_axes(call, "dims")); });
  table.add("movedim moveaxis", moved_axes);
  table.add("transpose swapdims",
            [](const Call& call) { return transpose(call[0], call.axis("dim0"), call.axis("dim1")); });
  table.add("swapaxes", [](const Call& call) { return transpose(call[0], call.axis("axis0"), call.axis("axis1")); });
  table.add("mT", [](const Call& call) { return transpose(call[0], -1, -2); });
  table.add("t numpy_T", [](const Call& call) {
    const std::vector<int> axes = axes_from(0, call[0].rank());
    return permute(call[0], {axes.rbegin(), axes.rend()});
  });

  table.add("slice narrow", [](const Call& call) {
    const int axis = call.axis();
    return slice(call[0], axis, slice_start(call, call[0].extent(axis)), extent_in(call.shape(), axis),
                 call.integer("step", 1));
  });
  table.add("select", [](const Call& call) { return select(call[0], call.axis(), picked_index(call)); });
  table.add("split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split unbind", parts_in_turn);
  table.add("slice_scatter", [](const Call& call) {
    const int axis = call.axis();
    const Tensor part = call[1].rank() < call[0].rank() ? unsqueeze(call[1], axis) : call[1];
    return with_part(call[0], axis, slice_start(call, call[0].extent(axis)), call.integer("step", 1), part);
  });
  table.add("select_scatter", [](const Call& call) {
    return with_part(call[0], call.axis(), picked_index(call), 1, unsqueeze(call[1], call.axis()));
  });
}

}  // namespace snug::pt2
