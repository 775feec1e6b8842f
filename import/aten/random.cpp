#include <algorithm>
#include <numbers>

#include "snug/import/aten/table.h"
#include "snug/ops/ops.h"
#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"

namespace snug::pt2 {
namespace {

// A static export does not say where the samples are, and noise nearly always leads with them.
BatchAxis batch_of_noise(const Call& call) {
  const Meta& meta = call.result();
  const int64_t samples = call.program.batch;
  if (call.statement.tensor(0) >= 0 && call[0].batch && call[0].shape == meta.shape) return call[0].batch;
  const int axis = call.program.dynamic_batch ? (meta.batch_axes.empty() ? -1 : meta.batch_axes[0])
                   : meta.shape.empty()       ? -1
                                              : 0;
  return axis >= 0 && meta.shape[axis] % samples == 0 ? BatchAxis{axis, 1, samples} : BatchAxis();
}

void check_may_draw(const Call& call) {
  if (call.mode.stops_training) {
    reject(
        "it is random, and the file does not say what evaluation does in its place; write the file with snug.export, "
        "which adds an evaluation graph");
  }
}

Tensor noise(const Call& call) {
  check_may_draw(call);
  return uniform(call.shape(), batch_of_noise(call));
}

// Of two draws, where the rarest values decide.
Tensor fine_noise(const Call& call, const Shape& shape, BatchAxis batch) {
  check_may_draw(call);
  const Tensor coarse = uniform(shape, batch);
  return map("fine_noise", Kind::real, {coarse, uniform(shape, batch)},
             [](X x) { return minimum(x[0] + (x[1] - 0.5) * 0x1p-16, 1 - 0x1p-24); });
}

Scalar exponential(const Scalar& uniform) { return -log1p(-uniform); }

// Each class waits an exponential time at its own rate, and the first to come are drawn.
Tensor multinomial(const Call& call) {
  const int64_t count = call.integer("num_samples");
  const int last = call[0].rank() - 1;
  if (last < 0 || count < 1 || (!call.flag("replacement") && count > call[0].shape[last]))
    reject("it cannot draw {} of {}", count, to_string(call[0].shape));
  Tensor rates = detach(call[0]);
  if (call.flag("replacement")) {
    Shape shape = call[0].shape;
    shape.insert(shape.end() - 1, count);
    rates = expand(unsqueeze(rates, last), shape);
  }
  const int classes = rates.rank() - 1;
  const Tensor speeds = map("multinomial", Kind::real, {rates, fine_noise(call, rates.shape, rates.batch)},
                            [](X x) { return x[0] / exponential(x[1]); });
  if (count > 1 && !call.flag("replacement")) return places_of_ranks(speeds, classes, true, 0, count);
  return reshape(first_place_of(speeds, extreme(speeds, {classes}), classes), call.shape());
}

Tensor normal_noise(const Call& call) {
  const Tensor radius = noise(call);
  return map("normal", Kind::real, {radius, noise(call)},
             [](X x) { return sqrt(-2 * log(x[0])) * cos(2 * std::numbers::pi * x[1]); });
}

Tensor bernoulli(const Call& call) {
  const Tensor chance = call.has("p") ? call.tensor("p") : call[0];
  if (call.mode.stops_training && call.flag("rescaled")) return expand(chance, call.shape());
  return noise(call) < chance;
}

Tensor drop_channels(const Call& call) {
  Tensor x = call[0];
  if (!call.flag("train") || x.rank() < 2) return x;
  Tensor ones = filled(x.shape, 1);
  std::fill(ones.shape.begin() + 2, ones.shape.end(), 1);
  if (x.batch.axis >= 2) refuse_mixing();
  return x * dropout(call, placed(ones, x.batch), call.real("p", 0));
}

}  // namespace

Tensor dropout(const Call& call, const Tensor& x, double rate) {
  if (rate == 0 || call.mode.stops_training) return x;
  const Tensor all = spread(dense(on_device(x)));
  // An evaluation graph that drops means to.
  bool& training = Tracing::graph().settings.training;
  const bool was_training = std::exchange(training, true);
  const Value kept = snug::dropout(call.scope(), stored(all), static_cast<float>(rate));
  training = was_training;
  return with_value(all, kept);
}

void add_random(Table& table) {
  table.add("dropout native_dropout",
            [](const Call& call) { return dropout(call, call[0], call.flag("train", true) ? call.real("p", 0) : 0); });
  table.add("feature_dropout", drop_channels);
  table.add("bernoulli", bernoulli);
  table.add("rand rand_like", noise);
  table.add("randn randn_like", normal_noise);
  table.add("multinomial", multinomial);
  table.add("exponential", [](const Call& call) {
    const double rate = call.real("lambd", 1);
    return unary("exponential", fine_noise(call, call.shape(), batch_of_noise(call)),
                 [=](X x) { return exponential(x[0]) / rate; });
  });
  table.add("randperm", [](const Call& call) {
    if (call.shape().size() != 1 || !call.result().batch_axes.empty()) reject("it cannot shuffle the batch's samples");
    return places_of_ranks(fine_noise(call, call.shape(), {}), 0, false, 0, call.shape()[0]);
  });
  table.add("uniform", [](const Call& call) {
    return noise(call) * (call.tensor("to", 1) - call.tensor("from", 0)) + call.tensor("from", 0);
  });
  table.add("normal normal_functional",
            [](const Call& call) { return normal_noise(call) * call.tensor("std", 1) + call.tensor("mean", 0); });
  table.add("randint randint_like", [](const Call& call) {
    const double low = call.real("low", 0);
    const double count = call.real("high", 1) - low;
    return map("randint", Kind::integer, {fine_noise(call, call.shape(), batch_of_noise(call))},
               [=](X x) { return low + minimum(floor(x[0] * count), count - 1); });
  });
}

}  // namespace snug::pt2
