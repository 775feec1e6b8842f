#include <algorithm>
#include <numeric>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/conv/resample.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/move/concat.h"
#include "snug/planner/passes/rewrites.h"
#include "snug/planner/passes/rewriting.h"

namespace snug {
namespace {

// Makes one convolution again, as far upstream as pays.
class Hoister {
 public:
  Hoister(const ConvShape& shape, const Readers& readers, const std::string& scope)
      : shape_(shape), readers_(readers), scope_(scope) {}

  bool passes(Value x) const { return enlargement_behind(x) || concat_behind(x); }

  /// `sum`, which may be empty, plus the convolution of `x` with `filters`.
  Value add_convolved(Value sum, Value x, Value filters) const {
    if (const Resample* resize = enlargement_behind(x)) {
      std::vector<Value> inputs{add_convolved({}, sources_of(x)[0], filters)};
      if (sum) inputs.push_back(sum);
      return emit(Resample(resize->map, inputs.size() == 2), inputs, scope_);
    }
    if (const Concat* concat = concat_behind(x)) {
      const std::vector<Value> parts = sources_of(x);
      std::vector<size_t> order(parts.size());
      std::iota(order.begin(), order.end(), 0);
      // The resized parts come last, since a resize adds on its way.
      std::stable_partition(order.begin(), order.end(), [&](size_t i) { return !enlargement_behind(parts[i]); });
      for (const size_t i : order) {
        sum = add_convolved(sum, parts[i], emit(Section(1, concat->stretches[i]), {filters}, scope_));
      }
      return sum;
    }
    const Value y = convolve(x, filters);
    return sum ? emit_add(sum, y, scope_) : y;
  }

 private:
  static std::vector<Value> sources_of(Value x) { return Graph::of(x).producer(x)->inputs; }

  // A resize mixes pixels and a 1x1 convolution mixes channels, so they commute.
  const Resample* enlargement_behind(Value x) const {
    const auto* resize = made_by<Resample>(x);
    if (!resize || !resize->map.resizes() || resize->adds || !shape_.pointwise()) return nullptr;
    return readers_.only_one(x) && type_of(x).rows() > type_of(sources_of(x)[0]).rows() ? resize : nullptr;
  }

  // The convolution of a concatenation is the sum of its parts' convolutions.
  const Concat* concat_behind(Value x) const {
    const auto* concat = made_by<Concat>(x);
    if (!concat || concat->axis != 1 || !readers_.only_one(x)) return nullptr;
    const std::vector<Value> parts = sources_of(x);
    const auto sums = std::count_if(parts.begin(), parts.end(), [&](Value v) { return !enlargement_behind(v); }) - 1;
    // Joining and parting make 4 passes over x, and each sum adds 6 over the output.
    const int64_t outputs = shape_.output_channels * (shape_.pointwise() ? type_of(x).rows() : shape_.output_voxels());
    return 4 * type_of(x).elements() > 6 * sums * outputs ? concat : nullptr;
  }

  Value convolve(Value x, Value filters) const {
    ConvShape s = shape_;
    s.input_channels = x.shape()[1];
    if (s.pointwise()) static_cast<Window&>(s) = slide(type_of(x), 1, 1, 0);
    const Convolution op(Convolution::Pass::forward, s, s.output_shape());
    return emit(op, {x, filters}, scope_);
  }

  const ConvShape& shape_;
  const Readers& readers_;
  const std::string& scope_;
};

}  // namespace

void hoist_convolutions(Graph& graph) {
  rewrite(graph, [](const Node& node, const Readers& readers) -> std::vector<Value> {
    const auto* convolution = dynamic_cast<const Convolution*>(node.op.get());
    if (!convolution || convolution->pass != Convolution::Pass::forward || convolution->shape.groups > 1) return {};
    const Hoister hoister(convolution->shape, readers, node.scope);
    if (!hoister.passes(node.inputs[0])) return {};
    return {hoister.add_convolved({}, node.inputs[0], node.inputs[1])};
  });
}

}  // namespace snug
