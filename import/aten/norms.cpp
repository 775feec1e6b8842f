#include <limits>

#include "snug/import/aten/table.h"
#include "snug/ops/conv/spatial.h"
#include "snug/ops/move/reshape.h"
#include "snug/ops/norm/batch_norm.h"
#include "snug/ops/norm/group_norm.h"
#include "snug/ops/norm/layer_norm.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug::pt2 {
namespace {

// The weight or the bias as a vector, even if the layer has none.
Value affine(const Call& call, std::string_view name, int64_t count) {
  return shared_value(call.has(name) ? reshape(call.tensor(name), {count}) : filled({count}, name == "weight"));
}

float epsilon_of(const Call& call) {
  const auto epsilon = static_cast<float>(call.real("eps", 1e-5));
  return epsilon > 0 ? epsilon : std::numeric_limits<float>::min();
}

bool is_one_image_each(const Tensor& x) {
  return x.per_sample() && x.batch.axis == 0 && x.own()[0] == 1 && x.rank() <= 5;
}

Tensor along_channels(const Call& call, std::string_view name, double otherwise) {
  Shape along(call[0].rank() - 1, 1);
  along[0] = call[0].shape[1];
  return call.has(name) ? reshape(call.tensor(name), along) : scalar(otherwise);
}

Tensor over_deviation(const Tensor& x, const Tensor& variance, double epsilon) {
  return x * unary("rsqrt", variance, [=](X a) { return rsqrt(a[0] + epsilon); });
}

Tensor mean_square(const Tensor& x, const std::vector<int>& axes) {
  return mean(unary("square", x, [](X a) { return a[0] * a[0]; }), axes);
}

int first_normalised_axis(const Call& call) {
  const int first = call[0].rank() - static_cast<int>(call.integers("normalized_shape").size());
  if (first < 0 || first == call[0].rank()) reject("its shape does not fit {}", to_string(call[0].shape));
  if (call[0].batch.axis >= first) refuse_mixing();
  return first;
}

Tensor layer_normalised(const Call& call) {
  const int first = first_normalised_axis(call);
  const Tensor x = dense(flatten(call[0], first, call[0].rank() - 1), first);
  const int64_t features = x.shape.back();
  const Value rows = as_rows(whole(stored(x), "layer_norm"));
  const Value y =
      emit(LayerNorm(epsilon_of(call)), {rows, affine(call, "weight", features), affine(call, "bias", features)});
  return reshape(with_value(x, y), call.shape());
}

Tensor rms_normalised(const Call& call) {
  const Tensor variance = mean_square(call[0], axes_from(first_normalised_axis(call), call[0].rank()));
  return over_deviation(call[0], variance, call.real("eps", std::numeric_limits<float>::epsilon())) *
         call.tensor("weight", 1);
}

Tensor group_normalised(const Call& call, int64_t groups) {
  const Tensor x = call[0];
  if (x.rank() < 2 || groups < 1 || x.shape[1] % groups != 0)
    reject("{} groups do not fit {}", groups, to_string(x.shape));
  if (is_one_image_each(x)) {
    const Value image = as_image(stored(dense(x)));
    const Value y = emit(GroupNorm(groups, epsilon_of(call)),
                         {image, affine(call, "weight", x.shape[1]), affine(call, "bias", x.shape[1])});
    return holding(y, x.shape, x.batch);
  }
  const Tensor grouped = reshape(x, {x.shape[0], groups, element_count(x.shape) / x.shape[0] / groups});
  const Tensor centred = grouped - mean(grouped, {2});
  const Tensor y = reshape(over_deviation(centred, mean_square(centred, {2}), epsilon_of(call)), x.shape);
  return y * along_channels(call, "weight", 1) + along_channels(call, "bias", 0);
}

// Of a weight, as weight standardisation has it.
Tensor with_own_statistics(const Call& call) {
  std::vector<int> axes = axes_from(0, call[0].rank());
  std::erase(axes, 1);
  const Tensor centred = call[0] - mean(call[0], axes);
  return over_deviation(centred, mean_square(centred, axes), epsilon_of(call)) * along_channels(call, "weight", 1) +
         along_channels(call, "bias", 0);
}

Tensor with_running_statistics(const Call& call) {
  const Tensor centred = call[0] - along_channels(call, "running_mean", 0);
  return over_deviation(centred, along_channels(call, "running_var", 1), epsilon_of(call)) *
             along_channels(call, "weight", 1) +
         along_channels(call, "bias", 0);
}

// The pending statistics, and the count of batches beside them.
std::vector<Value> tracked_statistics(const std::vector<Value>& running) {
  Graph& graph = Tracing::graph();
  std::vector<State> states;
  for (const Value value : running) {
    if (graph.info(value).state < 0 || graph.states()[graph.info(value).state].role != Role::statistic)
      reject("its running statistics must be buffers in the state dict");
    states.push_back(graph.states()[graph.info(value).state]);
  }
  const std::string& name = states[0].name;
  states.push_back({Role::statistic, name.substr(0, name.rfind('.') + 1) + "num_batches_tracked", {{}, DType::i64}});
  graph.state(states.back());
  std::vector<Value> pending;
  pending.reserve(states.size());
  for (const State& state : states) pending.push_back(graph.state({Role::pending_statistic, state.name, state.type}));
  return pending;
}

Tensor batch_normalised(const Call& call) {
  if (call[0].rank() < 2) reject("{} has no channels", to_string(call[0].shape));
  Graph& graph = Tracing::graph();
  const bool tracks = call.has("running_mean");
  const bool trains = call.flag("training") && !call.mode.stops_training && !graph.settings.freeze_norm;
  if (tracks && !trains && !call[0].per_sample()) return with_running_statistics(call);
  if (!tracks && (!call[0].per_sample() || call[0].batch.axis == 1)) return with_own_statistics(call);
  if (!call[0].per_sample()) reject("{} does not hold the batch's samples", to_string(call[0].shape));
  if (call[0].batch.axis == 1) refuse_mixing();

  // Any other form is taken as one signal for each sample.
  const bool plain = is_one_image_each(call[0]);
  const int64_t channels = call[0].shape[1];
  const Tensor x = dense(plain ? call[0] : transpose(call[0], 0, 1));
  const Value image = as_image(plain ? stored(x) : stored(x, {channels, element_count(x.held) / channels}));
  std::vector<Value> running;
  if (tracks) running = {affine(call, "running_mean", channels), affine(call, "running_var", channels)};
  const bool batch_statistics = trains || !tracks;
  const std::vector<Value> used = batch_statistics ? emit_all(NormStatistics(), {image, graph.piece_info()}) : running;
  if (tracks && trains && graph.settings.training) {
    std::vector<Value> inputs = tracked_statistics(running);
    inputs.insert(inputs.end(), {used[0], used[1], graph.piece_info()});
    emit(NormTrack({NormTrack::Rule{static_cast<float>(call.real("momentum", 0.1)), element_count(x.held) / channels}}),
         inputs);
  }
  const NormApply apply({epsilon_of(call), batch_statistics});
  const Tensor y = with_value(
      x, emit(apply, {image, used[0], used[1], affine(call, "weight", channels), affine(call, "bias", channels)}));
  return plain ? y : transpose(y, 0, 1);
}

Tensor instance_normalised(const Call& call) {
  if (call[0].rank() < 2) reject("{} has no channels", to_string(call[0].shape));
  if (!call.flag("use_input_stats")) return with_running_statistics(call);
  if (call.has("running_mean")) reject("track_running_stats is not supported");
  return group_normalised(call, call[0].shape[1]);
}

Tensor weight_normalised(const Call& call) {
  std::vector<int> axes = axes_from(0, call[0].rank());
  if (call.integer("dim") != -1) std::erase(axes, call.axis());
  return call[0] * (call[1] / vector_norm(call[0], axes, 2));
}

}  // namespace

void add_norms(Table& table) {
  table.add("layer_norm native_layer_norm", layer_normalised);
  table.add("rms_norm _fused_rms_norm", rms_normalised);
  table.add("group_norm", [](const Call& call) { return group_normalised(call, call.integer("num_groups")); });
  table.add("native_group_norm", [](const Call& call) { return group_normalised(call, call.integer("group")); });
  table.add("instance_norm", instance_normalised);
  table.add(
      "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
      "_native_batch_norm_legit_no_training",
      batch_normalised);
  table.add("_weight_norm _weight_norm_interface", weight_normalised);
}

}  // namespace snug::pt2
