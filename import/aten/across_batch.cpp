#include <algorithm>
#include <cmath>
#include <utility>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

constexpr std::string_view kSoftmaxes = "softmax _softmax log_softmax _log_softmax";
constexpr std::string_view kPointwiseLosses =
    "mse_loss l1_loss huber_loss smooth_l1_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits";
// Each place of the result follows from one place of each operand, which the size of the batch has no say in.
constexpr std::string_view kPlaceByPlace =
    "alias clone contiguous to _to_copy type_as lift_fresh_copy detach squeeze unsqueeze expand expand_as broadcast_to "
    "broadcast_tensors permute movedim transpose mT t numpy_T stack zeros zeros_like new_zeros ones ones_like new_ones "
    "full full_like new_full fill copy eye tril triu fill_diagonal outer one_hot embedding dropout gather index_select";

// Finite, as a padded row may pick it and be multiplied by 0.
constexpr double kNeverChosen = -1e30;

bool is_pointwise(const Call& call) {
  static const Table table = [] {
    Table pointwise;
    add_elementwise(pointwise);
    add_activations(pointwise);
    return pointwise;
  }();
  return (table.rules.contains(call.statement.op) && !call.is(kSoftmaxes) && !call.is("glu")) ||
         call.is(kPlaceByPlace) || (call.is("max min") && call.has("other"));
}

// Runs an op's usual rule so that the padding of a short batch changes nothing.
class AcrossBatch {
 public:
  AcrossBatch(const Call& given, const std::map<int, Tensor>& values, const Rule& rule)
      : statement_(given.statement), call_(given.program, statement_, values_, given.mode), rule_(rule) {
    for (const Argument& argument : statement_.arguments) {
      for (const int id : argument.tensors) {
        if (values.contains(id) && !values_.contains(id)) values_[id] = without_batch(values.at(id));
        // A mask over all pairs of samples would be a large constant, and costs the device nothing to work out.
        if (values_.contains(id) && !values_[id].is_number() && call_.result().batch_axes.size() > 1)
          values_[id] = on_device(values_[id]);
      }
    }
  }

  Results run() {
    if (is_pointwise(call_)) return rule_(call_);
    if (call_.is("view view_as _unsafe_view reshape reshape_as flatten unflatten")) return reshaped();
    if (call_.is("matmul mm bmm mv dot linear einsum cdist")) return product();
    if (call_.is("sum mean any count_nonzero")) return reduced(0);
    if (call_.is("linalg_vector_norm norm") && call_.real(call_.has("p") ? "p" : "ord", 2) > 0) return reduced(0);
    if (call_.is("all")) return reduced(1);
    if (call_.is("max amax argmax logsumexp")) return reduced(-HUGE_VAL);
    if (call_.is("min amin argmin")) return reduced(HUGE_VAL);
    if (call_.is(kSoftmaxes)) return normalised();
    if (call_.is("cross_entropy_loss nll_loss nll_loss_nd")) return class_loss();
    if (call_.is(kPointwiseLosses)) return pointwise_loss();
    if (call_.is("arange") && call_.real("step", 1) == 1) return iota(call_.shape().at(0)) + call_.tensor("start", 0);
    if (call_.is("diag diagonal") && call_.integer("offset") == 0 && call_.integer("diagonal") == 0)
      return rule_(call_);
    if (call_.is("index")) return indexed();
    if (call_.is("repeat")) return repeated();
    if (call_.is("cat concat concatenate")) return joined();
    if (call_.is("slice narrow select split split_with_sizes chunk")) return cut();
    if (call_.is("roll flip")) return turned();
    if (call_.is("topk")) hide(0, {call_.axis("dim", -1)}, call_.flag("largest", true) ? -HUGE_VAL : HUGE_VAL);
    if (call_.is("topk") || (call_.is("scatter scatter_add") && !is_padded(2, call_.axis())) ||
        (call_.is("cosine_similarity") && !is_padded(0, call_.axis("dim", 1))))
      return rule_(call_);
    refuse();
  }

 private:
  [[noreturn]] static void refuse() { reject("it is not supported in this form across the batch's samples"); }

  std::vector<int> padded_axes(size_t place) const {
    const int id = place < statement_.arguments.size() && !statement_.arguments[place].tensors.empty()
                       ? statement_.arguments[place].tensors[0]
                       : -1;
    return id < 0 ? std::vector<int>() : call_.program.values[id].batch_axes;
  }
  bool is_padded(size_t place, int axis) const { return std::ranges::count(padded_axes(place), axis) > 0; }
  bool stays_padded(int axis, size_t result = 0) const {
    return std::ranges::count(call_.result(result).batch_axes, axis) > 0;
  }

  void hide(size_t place, const std::vector<int>& axes, double filler) {
    for (const int axis : axes) {
      if (is_padded(place, axis)) values_[statement_.tensor(place)] = with_padding(call_[place], axis, filler);
    }
  }

  // What turns a mean over these axes of the first operand into one over their real places.
  Tensor over_real_places(Tensor mean, const std::vector<int>& axes) const {
    const int64_t samples = call_.program.batch;
    for (const int axis : axes) {
      if (is_padded(0, axis)) mean = mean * (scalar(static_cast<double>(samples)) / real_part(samples));
    }
    return mean;
  }

  // The real places stay first only if nothing moves past a padded axis.
  Results reshaped() const {
    const auto sizes_before = [](const Shape& shape, const std::vector<int>& axes) {
      Shape sizes;
      for (const int axis : axes) sizes.push_back(element_count({shape.begin(), shape.begin() + axis}));
      return sizes;
    };
    if (sizes_before(call_[0].shape, padded_axes(0)) != sizes_before(call_.shape(), call_.result().batch_axes))
      refuse();
    return rule_(call_);
  }

  // Unless every padded axis reaches the result, one may be summed over.
  Results product() {
    std::vector<std::pair<int, int>> padded;
    for (const Argument& argument : statement_.arguments) {
      for (const int id : argument.tensors) {
        if (!values_.contains(id)) continue;
        for (const int axis : call_.program.values[id].batch_axes) padded.emplace_back(id, axis);
      }
    }
    if (padded.size() == call_.result().batch_axes.size()) return rule_(call_);
    for (const auto& [id, axis] : padded) values_[id] = with_padding(values_[id], axis, 0);
    return rule_(call_);
  }

  Results reduced(double neutral) {
    hide(0, call_.axes(), neutral);
    return call_.is("mean") ? Results(over_real_places(rule_(call_).all[0], call_.axes())) : rule_(call_);
  }

  // The padding ends as 1, which a later logarithm takes.
  Results normalised() {
    hide(0, padded_axes(0), kNeverChosen);
    const Tensor result = rule_(call_).all[0];
    return is_padded(0, call_.axis()) ? with_padding(result, call_.axis(), 1) : result;
  }

  Results class_loss() {
    if (call_[0].rank() < 2 || call_[1].kind == Kind::real ||
        (is_padded(0, 1) && call_.real("label_smoothing", 0) != 0))
      refuse();
    hide(0, padded_axes(0), kNeverChosen);
    hide(1, padded_axes(1), call_.real("ignore_index", -100));
    return rule_(call_);
  }

  Results pointwise_loss() {
    const int64_t reduction = call_.integer("reduction", kMeanReduction);
    std::erase_if(statement_.arguments, [](const Argument& argument) { return argument.name == "reduction"; });
    statement_.arguments.push_back(number_argument("reduction", kNoReduction));
    Tensor losses = rule_(call_).all[0];
    if (reduction == kNoReduction) return losses;
    if (losses.shape != call_[0].shape) refuse();
    for (const int axis : padded_axes(0)) losses = with_padding(losses, axis, 0);
    const Tensor total = reshape(sum(losses, axes_from(0, losses.rank()), reduction == kMeanReduction), {});
    return reduction == kMeanReduction ? over_real_places(total, padded_axes(0)) : total;
  }

  // A negative index counts from the last real place.
  Results indexed() {
    const std::vector<std::optional<Tensor>> indices = call_.sparse_list("indices");
    for (int axis = 0; axis < std::ssize(indices); ++axis) {
      const std::optional<Tensor>& index = indices[axis];
      if (!index || !is_padded(0, axis) || index->kind != Kind::integer) continue;
      // Under a number of its own, as another axis may have the same index.
      const int id = static_cast<int>(call_.program.values.size()) + axis;
      values_[id] = where(*index < scalar(0), *index + real_part(call_[0].shape[axis]), *index);
      std::ranges::find(statement_.arguments, "indices", &Argument::name)->tensors[axis] = id;
    }
    return rule_(call_);
  }

  Results repeated() {
    if (call_[0].rank() != std::ssize(call_.shape())) refuse();
    for (const int axis : padded_axes(0)) {
      const std::vector<Tensor> copies(call_.shape()[axis] / call_[0].shape[axis], call_[0]);
      values_[statement_.tensor(0)] = concat_real_parts(copies, axis);
    }
    return without_batch(rule_(call_).all[0]);
  }

  Results joined() const {
    const int axis = filled(call_.shape(), 0).axis(call_.integer("dim"));
    return stays_padded(axis) ? Results(concat_real_parts(call_.list("tensors"), axis)) : rule_(call_);
  }

  Results cut() const {
    const Tensor x = call_[0];
    const int axis = call_.axis();
    if (!is_padded(0, axis)) return rule_(call_);
    const Tensor step = filled({}, static_cast<double>(call_.integer("step", 1)), Kind::integer);
    const std::string_view first = call_.is("select") ? "index" : "start";
    Tensor start = converted(call_.tensor(first, 0), Kind::integer);
    if (call_.integer(first) < 0) start = start + real_part(x.shape[axis]);
    if (call_.is("select")) return squeeze(take_clamped(x, axis, unsqueeze(start, 0)), axis);
    std::vector<Tensor> parts;
    for (size_t i = 0; i < statement_.outputs.size(); ++i) {
      if (!stays_padded(axis, i)) refuse();
      const int64_t count = call_.result(i).shape[axis];
      parts.push_back(count == x.shape[axis] ? x : take_clamped(x, axis, iota(count) * step + start));
      if (i + 1 < statement_.outputs.size()) start = start + real_part(count);
    }
    return parts;
  }

  Results turned() const {
    const Tensor x = call_[0];
    if (call_.axes("dims").size() != 1) refuse();
    const int axis = call_.axis("dims");
    if (!is_padded(0, axis)) return rule_(call_);
    const bool flips = call_.is("flip");
    const Formula source = [=](X a) {
      return flips ? a[1] - 1 - a[0] : a[0] - a[2] - floor((a[0] - a[2]) / a[1]) * a[1];
    };
    const std::vector operands{iota(x.shape[axis]), real_part(x.shape[axis]), call_.tensor("shifts", 0)};
    return take_clamped(x, axis, map(statement_.op, Kind::integer, operands, source));
  }

  Statement statement_;
  std::map<int, Tensor> values_;
  Call call_;
  const Rule& rule_;
};

}  // namespace

Results across_batch(const Call& call, const std::map<int, Tensor>& values, const Rule& rule) {
  return AcrossBatch(call, values, rule).run();
}

}  // namespace snug::pt2
