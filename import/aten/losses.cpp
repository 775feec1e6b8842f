#include "snug/import/aten/table.h"
#include "snug/ops/elementwise/elementwise.h"
#include "snug/ops/ops.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

Tensor total_of(const Tensor& x, bool mean = false) { return reshape(sum(x, axes_from(0, x.rank()), mean), {}); }

int64_t reduction_of(const Call& call) { return call.integer("reduction", kMeanReduction); }

Tensor reduced_losses(const Call& call, const Tensor& losses) {
  return reduction_of(call) == kNoReduction ? losses : total_of(losses, reduction_of(call) == kMeanReduction);
}

// Of logits [N,C,...] and labels with the same batch axis.
Tensor own_cross_entropy(const Call& call, const Tensor& logits, const Tensor& labels, const Tensor& weights) {
  CrossEntropyOptions options{call.integer("ignore_index", -100), static_cast<float>(call.real("label_smoothing", 0))};
  if (call.has("weight")) {
    const Tensor each = dense(weights);
    options.class_weights.assign(each.numbers->begin(), each.numbers->end());
  }
  if (logits.batch.axis == 0 && logits.own()[0] == 1 && logits.rank() <= 5)
    return holding(cross_entropy(stored(logits), as_integers(stored(labels)), options), {});
  const int64_t rows = element_count(labels.held);
  const Value by_row = stored(move_axis(logits, 1, logits.rank() - 1), {rows, logits.shape[1]});
  options.axis = -1;
  return holding(cross_entropy(by_row, as_integers(stored(labels, {rows})), options), {});
}

Tensor class_loss(const Call& call) {
  const bool from_logits = call.is("cross_entropy_loss");
  const bool lone = call[0].rank() == 1;
  const Tensor x = lone ? unsqueeze(call[0], 0) : call[0];
  Tensor target = lone ? unsqueeze(call[1], 0) : call[1];
  if (x.batch.axis == 1 || x.rank() < 2) refuse_mixing();
  const int64_t classes = x.shape[1];
  Shape along(x.rank() - 1, 1);
  along[0] = classes;
  const Tensor weights = call.has("weight") ? reshape(call.tensor("weight"), along) : scalar(1);
  const double smoothing = call.real("label_smoothing", 0);
  const Tensor spread_share = scalar(smoothing / static_cast<double>(classes));
  const auto log_chances = [&] { return from_logits ? softmax(x, 1, true) : x; };
  const auto finished = [&](const Tensor& losses) { return reshape(reduced_losses(call, losses), call.shape()); };
  if (target.kind == Kind::real)
    return finished(squeeze(sum(log_chances() * weights * (target * scalar(1 - smoothing) + spread_share), {1}), 1) *
                    scalar(-1));

  const Tensor first_class = select(placed(filled(x.shape, 0), x.batch), 1, 0);
  if (target.shape != first_class.shape) reject("{} and {} do not match", to_string(x.shape), to_string(target.shape));
  target = placed(target, first_class.batch);
  const int64_t ignored = call.integer("ignore_index", -100);
  const Tensor alarm = range_alarm(unsqueeze(target, 1), classes, ignored);
  if (from_logits && reduction_of(call) == kMeanReduction && x.per_sample() && weights.numbers)
    return own_cross_entropy(call, dense(x), spread(dense(target)), weights) + total_of(alarm);

  if (target.value) Tracing::graph().limit_labels(target.value, {classes, ignored});
  const Tensor labels = unsqueeze(target, 1);
  const Tensor counted = equal(equal(labels, scalar(static_cast<double>(ignored))), scalar(0));
  const Tensor hits = where(equal(labels, iota(classes, 1, x.rank())), counted, filled({}, 0, Kind::boolean));
  const Tensor weighted = log_chances() * weights;
  Tensor losses = sum(where(hits, weighted, scalar(0)), {1}) * scalar(smoothing - 1) + alarm;
  if (smoothing > 0) losses = losses - sum(weighted, {1}) * spread_share * counted;
  if (reduction_of(call) != kMeanReduction) return finished(squeeze(losses, 1));
  const Tensor weight = total_of(call.has("weight") ? hits * weights : counted);
  return total_of(losses) / map("weight", Kind::real, {weight}, [](X a) { return where(equal(a[0], 0), 1, a[0]); });
}

Tensor binary_loss_of_logits(const Call& call) {
  const ElementwiseOp loss{.name = "binary_cross_entropy", .value = [](X x) {
                             return (1 - x[1]) * x[0] +
                                    (1 + (x[2] - 1) * x[1]) * (maximum(-x[0], 0) + log1p(exp(-abs(x[0]))));
                           }};
  return reduced_losses(call, map(loss.name, Kind::real, {call[0], call[1], call.tensor("pos_weight", 1)}, loss.value) *
                                  call.tensor("weight", 1));
}

Tensor binary_loss(const Call& call) {
  const Tensor losses = map("binary_cross_entropy", Kind::real, {call[0], call[1]}, [](X x) {
    return (x[1] - 1) * maximum(log1p(-x[0]), -100) - x[1] * maximum(log(x[0]), -100);
  });
  return reduced_losses(call, losses * call.tensor("weight", 1));
}

Tensor cosine_between(const Call& call) {
  const Shape shape = broadcast_shapes(call[0].shape, call[1].shape);
  const int axis = filled(shape, 0).axis(call.integer("dim", 1));
  const auto unit = [&](const Tensor& x) {
    return x / unary("clamp", vector_norm(x, {axis}, 2), [&](X a) { return maximum(a[0], call.real("eps", 1e-8)); });
  };
  return squeeze(sum(unit(expand(call[0], shape)) * unit(expand(call[1], shape)), {axis}), axis);
}

}  // namespace

void add_losses(Table& table) {
  table.add("cross_entropy_loss nll_loss nll_loss_nd nll_loss2d", class_loss);
  table.add("binary_cross_entropy_with_logits", binary_loss_of_logits);
  table.add("binary_cross_entropy", binary_loss);
  const auto pointwise = [&](const char* op, const std::function<Scalar(const Call&, X)>& formula) {
    table.add(op, [=](const Call& call) {
      return reduced_losses(call, map(op, Kind::real, {call[0], call[1]}, [&](X x) { return formula(call, x); }));
    });
  };
  const auto huber = [](const Scalar& error, double bend) {
    return where(abs(error) < bend, error * error / 2, bend * (abs(error) - bend / 2));
  };
  pointwise("mse_loss", [](const Call&, X x) { return pow(x[0] - x[1], 2); });
  pointwise("l1_loss", [](const Call&, X x) { return abs(x[0] - x[1]); });
  pointwise("huber_loss", [=](const Call& call, X x) { return huber(x[0] - x[1], call.real("delta", 1)); });
  pointwise("smooth_l1_loss", [=](const Call& call, X x) {
    const double beta = call.real("beta", 1);
    return beta == 0 ? abs(x[0] - x[1]) : huber(x[0] - x[1], beta) / beta;
  });
  pointwise("kl_div", [](const Call& call, X x) {
    return call.flag("log_target") ? exp(x[1]) * (x[1] - x[0])
                                   : where(equal(x[1], 0), 0, x[1] * log(x[1])) - x[1] * x[0];
  });
  table.add("cosine_similarity", cosine_between);
  table.add("pairwise_distance", [](const Call& call) {
    const Tensor apart = call[0] - call[1] + call.tensor("eps", 1e-6);
    return reshape(vector_norm(apart, {apart.axis(-1)}, call.real("p", 2)), call.shape());
  });
}

}  // namespace snug::pt2
