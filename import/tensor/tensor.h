#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "snug/import/file/program.h"
#include "snug/ops/math.h"
#include "snug/runtime/error.h"

// The few operations that all ATen ops are written with. They take PyTorch's shapes, with the example's batch wherever
// the model has put it, and emit ops on Values whose first axis is the micro-batch. On constants they compute at once.
namespace snug::pt2 {

/// Where the samples are: the axis's extent is outer * samples * the rest, as when a batch shares it with windows.
struct BatchAxis {
  int axis = -1;
  int64_t outer = 1;
  int64_t samples = 1;

  explicit operator bool() const { return axis >= 0; }
  bool operator==(const BatchAxis&) const = default;
};

struct Tensor {
  Shape shape;
  /// The extents of one sample's part, but 1 along an axis that only repeats its elements.
  Shape held;
  Kind kind = Kind::real;
  BatchAxis batch;
  /// The held elements, in row-major order but under any shape: for each sample, or once if all samples share them.
  Value value;
  /// Those of a constant, instead. Doubles keep indices exact.
  std::shared_ptr<const std::vector<double>> numbers;

  int rank() const { return static_cast<int>(shape.size()); }
  /// The shape of one sample's part.
  Shape own() const;
  bool per_sample() const;
  bool is_number() const { return numbers && numbers->size() == 1; }
  /// `index`, which may count from the end. A scalar has the axis 0.
  int axis(int64_t index) const;
  int64_t extent(int64_t index) const;
};

/// Of a constant. A larger one is left to the device.
inline constexpr int64_t kMostConstantElements = int64_t{1} << 26;

/// While it lives, constants that meet a Value join this graph. With no graph that is an InputError.
class Tracing {
 public:
  explicit Tracing(Graph* graph);
  ~Tracing();
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;

  static Graph& graph();
};

class MixesSamples : public InputError {
 public:
  using InputError::InputError;
};
[[noreturn]] void refuse_mixing();

// tensor.cpp: to and from Values.
Tensor constant(const Shape& shape, std::vector<double> numbers, Kind kind = Kind::real);
Tensor filled(const Shape& shape, double number, Kind kind = Kind::real);
inline Tensor scalar(double number) { return filled({}, number); }
/// Places are computed in FP32, which counts no further than 2^24.
void check_places(int64_t extent);
/// 0, 1, 2 and so on, along `axis` of a tensor of that rank.
Tensor iota(int64_t count, int axis = 0, int rank = 1);
Tensor holding(Value value, const Shape& shape, BatchAxis batch = {}, Kind kind = Kind::real);
/// With these extents held, in place of 1.
Tensor widened(Tensor x, const Shape& held);
inline Tensor dense(const Tensor& x) { return widened(x, x.own()); }
Tensor dense(const Tensor& x, int axis);
Tensor on_device(const Tensor& x);
/// With elements for each sample, if it has a batch axis.
Tensor spread(Tensor x);
/// With this batch axis. Throws InputError if it has another, or differs between the samples' places.
Tensor placed(Tensor x, BatchAxis batch);
/// Gives tensors of one rank one batch axis, where they do not broadcast along it, and returns it.
BatchAxis line_up(std::vector<Tensor>& tensors);
/// The held elements as this shape, behind the samples' axis if it has one.
Value stored(const Tensor& x, Shape shape);
/// The held extents as a C++ model would have them: without a batch axis that holds nothing else, unless it is `keep`.
Shape usual_shape(const Tensor& x, int keep = -1);
inline Value stored(const Tensor& x) { return stored(x, usual_shape(x)); }
/// What `axis` is in `stored(x, usual_shape(x, axis))`.
int stored_axis(const Tensor& x, int axis);
/// The whole of a weight, under its own shape. Throws InputError if it depends on the samples.
Value shared_value(const Tensor& x);
Tensor with_value(Tensor like, Value value);
/// Row-major, of the elements at these strides.
std::vector<double> strided(const std::vector<double>& numbers, const Shape& shape, const Shape& strides,
                            int64_t offset = 0);
/// Row-major, with 0 for an extent of 1.
Shape held_strides(const Shape& held);

// shapes.cpp
Tensor reshape(Tensor x, const Shape& shape);
Tensor unsqueeze(const Tensor& x, int axis);
Tensor squeeze(const Tensor& x, int axis);
Tensor with_rank(const Tensor& x, int rank);
/// Joins the axes from `first` to `last`.
Tensor flatten(const Tensor& x, int first, int last);
/// Makes several axes of one.
Tensor unflatten(const Tensor& x, int axis, const Shape& extents);
Tensor expand(Tensor x, const Shape& shape);
Tensor permute(Tensor x, const std::vector<int>& axes);
Tensor move_axis(const Tensor& x, int from, int to);
Tensor transpose(const Tensor& x, int first, int second);
Tensor slice(Tensor x, int axis, int64_t start, int64_t count, int64_t step = 1);
inline Tensor select(const Tensor& x, int axis, int64_t index) { return squeeze(slice(x, axis, index, 1), axis); }
Tensor concat(std::vector<Tensor> parts, int axis);
Tensor stack(std::vector<Tensor> parts, int axis);
/// The axis from `cut` on, and then its start.
Tensor rotated(const Tensor& x, int axis, int64_t cut);
/// The axis counts the windows, and a new last axis holds each one's places.
Tensor windows_along(const Tensor& x, int axis, int64_t size, int64_t step, int64_t dilation = 1);
/// A negative amount crops.
Tensor pad_axis(Tensor x, int axis, int64_t before, int64_t after, double value = 0);

// arithmetic.cpp
using Formula = std::function<Scalar(const Scalars&)>;
/// snug's own op for that formula, which the passes and the rules of precision know.
using OwnOp = std::function<Value(const std::vector<Operand>&)>;
Tensor map(const std::string& name, Kind kind, std::vector<Tensor> operands, const Formula& formula,
           const OwnOp& own = {});
Tensor converted(const Tensor& x, Kind kind);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator/(const Tensor& a, const Tensor& b);
Tensor operator<(const Tensor& a, const Tensor& b);
Tensor equal(const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);
Tensor detach(const Tensor& x);
/// Numbers strictly between 0 and 1, in steps of 2^-16, that follow from the seed, the step and the sample.
Tensor uniform(const Shape& shape, BatchAxis batch);

// reductions.cpp. The reduced axes stay, with an extent of 1.
Tensor sum(Tensor x, const std::vector<int>& axes, bool mean = false);
inline Tensor mean(const Tensor& x, const std::vector<int>& axes) { return sum(x, axes, true); }
/// The largest, or the smallest, with no gradient.
Tensor extreme(Tensor x, const std::vector<int>& axes, bool largest = true);
Tensor softmax(const Tensor& x, int axis, bool logarithm = false);
std::vector<int> axes_from(int first, int end);

// products.cpp
Tensor matmul(Tensor a, Tensor b);
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {});

// picking.cpp
/// NaN where a computed index is out of range, which a step cannot stop for as PyTorch does, and 0 elsewhere. Just 0
/// for a constant or an input's own elements, which are checked on the host.
Tensor range_alarm(const Tensor& index, int64_t extent, std::optional<int64_t> ignored = {});
/// The places of `axis` that `index` names. Its axes take that axis's place.
Tensor take(const Tensor& x, int axis, const Tensor& index);
Tensor embedding(const Tensor& table, const Tensor& ids, int64_t padding, DType dtype);
Tensor gather(Tensor x, int axis, Tensor index);
/// Adds the elements of `values` at the places that `index` names, of `extent` zeros along the axis.
Tensor scatter_sum(const Tensor& values, int axis, const Tensor& index, int64_t extent);

// whole_batch.cpp. In a program for a whole batch, a tensor may have no `batch` although some of its axes grow with it.
// In a short batch such an axis is padded: its real places come first, as in PyTorch, and the rest mean nothing.
/// In arithmetic, the size of the batch is that of each step's real samples.
Tensor batch_size_times(double factor, Kind kind);
/// How many places of a padded axis are real.
Tensor real_part(int64_t extent);
/// With `filler` in the other places.
Tensor with_padding(const Tensor& x, int axis, double filler);
/// `take`, for places whose padding may be out of range.
Tensor take_clamped(const Tensor& x, int axis, const Tensor& places);
Tensor concat_real_parts(const std::vector<Tensor>& parts, int axis);
/// Makes the batch's axis a padded one. The model is then never split.
Tensor without_batch(Tensor x);
/// The reverse, where the axis has one place for each sample.
Tensor with_batch(const Tensor& x, int axis, int64_t samples);

}  // namespace snug::pt2
