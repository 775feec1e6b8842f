#include "snug/ops/attention/attention_cudnn.h"

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "snug/ops/cuda/cudnn_fusion.h"
#include "snug/runtime/arithmetic.h"

// cuDNN knows flash attention by its operations, which must therefore be these and in this order.
namespace snug::cuda {
namespace {

enum Id : uint8_t {
  q,
  k,
  v,
  y,
  dy,
  dq,
  dk,
  dv,
  log_sums,
  deltas,
  bias,
  seed,
  offset,
  scale,
  kept_scale,
  kept_share,
  hidden,
  count
};

constexpr int64_t kBiasVector = 8;

class AttentionGraph {
 public:
  using Tensor = Fusion::Tensor;

  AttentionGraph(const AttentionForm& form, DType dtype, AttentionPortion portion)
      : form_(form), type_(cudnn_type(dtype)), portion_(portion) {}

  std::vector<Descriptor> forward() {
    const Tensor scores = hide_later_keys(biased_scores());
    const Tensor largest = graph_.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.temporary(shape(1)));
    const Tensor powers = apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    const Tensor sums = graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, powers, graph_.temporary(shape(1)));
    graph_.pointwise(CUDNN_POINTWISE_ADD, {largest, apply(CUDNN_POINTWISE_LOG, {sums})}, per_query(log_sums));
    const Tensor weights = graph_.temporary(scores.shape, type_);
    if (drops()) {
      const Tensor all = apply(CUDNN_POINTWISE_DIV, {powers, sums});
      graph_.pointwise(CUDNN_POINTWISE_MUL, {times(all, kept()), scalar(kept_scale)}, weights);
    } else {
      graph_.pointwise(CUDNN_POINTWISE_DIV, {powers, sums}, weights);
    }
    graph_.product(weights, rows(v), rows(y));
    return graph_.operations();
  }

  // With no FP32 accumulator for dq in the graph, cuDNN takes its deterministic way.
  std::vector<Descriptor> backward() {
    const Tensor mask = drops() ? kept() : Tensor();
    const Tensor sums = graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, times(rows(dy), rows(y)), graph_.temporary(shape(1)));
    graph_.pointwise(CUDNN_POINTWISE_MUL, {sums, scalar(kept_share)}, per_query(deltas));

    const Tensor shifted = apply(CUDNN_POINTWISE_SUB, {biased_scores(), per_query(log_sums)});
    const Tensor weights = apply(CUDNN_POINTWISE_EXP, {hide_later_keys(shifted)});
    const Tensor used = drops() ? times(times(weights, mask), scalar(kept_scale)) : weights;
    graph_.product(graph_.transpose(used, type_), rows(dy), rows(dv));

    Tensor slopes = graph_.product(rows(dy), rows(v).transposed(), graph_.temporary(weights.shape));
    if (drops()) slopes = times(slopes, mask);
    slopes = times(apply(CUDNN_POINTWISE_SUB, {slopes, per_query(deltas)}), weights);
    if (drops()) slopes = times(slopes, scalar(kept_scale));
    slopes = times(slopes, scalar(scale));
    graph_.product(graph_.transpose(slopes, type_), rows(q), rows(dk));
    graph_.product(slopes, graph_.transpose(rows(k).transposed(), CUDNN_DATA_FLOAT), rows(dq));
    return graph_.operations();
  }

 private:
  bool drops() const { return form_.dropout > 0; }
  Shape shape(int64_t columns) const { return {portion_.samples, portion_.heads, form_.queries, columns}; }

  Tensor rows(Id id) const {
    const int64_t tokens = id == k || id == v || id == dk || id == dv ? form_.keys : form_.queries;
    const int64_t stride = form_.features() * (form_.packed && id != y && id != dy ? 3 : 1);
    return {{portion_.samples, portion_.heads, tokens, form_.head_size},
            {tokens * stride, form_.head_size, stride, 1},
            type_,
            id};
  }
  Tensor per_query(Id id) const {
    Tensor numbers{shape(1), {}, CUDNN_DATA_FLOAT, id};
    // A portion's sums start where those of the one before it end.
    if (id == log_sums && (portion_.samples < form_.samples || portion_.heads < form_.heads))
      numbers.alignment = std::gcd(numbers.alignment, portion_.heads * form_.queries * size_of(DType::f32));
    return numbers;
  }
  static Tensor scalar(Id id) { return {{1, 1, 1, 1}, {}, CUDNN_DATA_FLOAT, id, true}; }

  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands) {
    return graph_.pointwise(mode, operands);
  }
  Tensor times(const Tensor& a, const Tensor& b) { return apply(CUDNN_POINTWISE_MUL, {a, b}); }

  Tensor biased_scores() {
    const Tensor dots = graph_.product(rows(q), rows(k).transposed(), graph_.temporary(shape(form_.keys)));
    Tensor scores = times(dots, scalar(scale));
    if (!form_.masked) return scores;
    // Strides of 0 repeat it for each query. Given a single row, cuDNN's gradient is wrong.
    const Shape strides{round_up(form_.keys, kBiasVector), 0, 0, 1};
    return apply(CUDNN_POINTWISE_ADD,
                 {scores, {{portion_.samples, 1, form_.queries, form_.keys}, strides, type_, bias}});
  }

  Tensor hide_later_keys(const Tensor& scores) {
    if (!form_.causal) return scores;
    const Tensor seen = graph_.temporary(scores.shape, CUDNN_DATA_BOOLEAN);
    graph_.pointwise(CUDNN_POINTWISE_CMP_GE, {graph_.index(scores, 2), graph_.index(scores, 3)}, seen);
    return apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, scalar(hidden), seen});
  }

  Tensor kept() {
    const auto number = [](Id id) { return Tensor{{1, 1, 1, 1}, {}, CUDNN_DATA_INT64, id}; };
    return graph_.bernoulli(shape(form_.keys), 1.0 - form_.dropout, number(seed), number(offset));
  }

  AttentionForm form_;
  cudnnDataType_t type_;
  AttentionPortion portion_;
  Fusion graph_;
};

// Where the workspace's parts begin. cuDNN's own comes last.
struct Parts {
  Bytes seeds = 0;
  Bytes deltas = 0;
  Bytes library = 0;

  Parts(const AttentionForm& form, AttentionPortion portion, bool backward)
      : seeds(after(0, 2 * form.samples * round_up(form.keys, kBiasVector))),
        deltas(after(seeds, form.samples * form.heads * Bytes{sizeof(CudnnAttentionSetup::Seed)})),
        library(after(deltas, backward ? 4 * portion.samples * portion.heads * form.queries : 0)) {}

  static Bytes after(Bytes start, Bytes bytes) { return round_up(start + bytes, 256); }
};

}  // namespace

EngineRun compile_attention(Context& context, const AttentionForm& form, DType dtype, bool backward) {
  const AttentionPortion portion = cudnn_portion(form, backward);
  AttentionGraph graph(form, dtype, portion);
  return compile_fusion(
      context, [&] { return backward ? graph.backward() : graph.forward(); }, dtype,
      cudnn_attention_bytes(form, backward) - Parts(form, portion, backward).library);
}

// A last portion that would be short starts earlier, and makes some results a second time.
void cudnn_attention(Context& context, const AttentionForm& form, const Call& call, const EngineRun& run) {
  const AttentionData data = attention_data(form, call);
  const bool backward = data.dy.data != nullptr;
  const AttentionPortion portion = cudnn_portion(form, backward);
  const Parts parts(form, portion, backward);
  std::byte* workspace = call.workspace.data();
  const CudnnAttentionSetup setup{workspace, round_up(form.keys, kBiasVector),
                                  reinterpret_cast<CudnnAttentionSetup::Seed*>(workspace + parts.seeds)};
  write_setup(context, data, setup);

  // Older versions make NaN of an infinity.
  const float lowest = cudnnGetVersion() < 91000 ? std::numeric_limits<float>::lowest() : -INFINITY;
  std::array scalars{data.scale, data.kept_scale, 1 - form.dropout, lowest};
  std::vector<void*> at(count);
  at[scale] = scalars.data();
  if (data.piece) at[kept_scale] = &scalars[1];
  if (backward) at[kept_share] = &scalars[2];
  if (backward) at[deltas] = workspace + parts.deltas;
  if (form.causal) at[hidden] = &scalars[3];
  const std::array operands{data.q, data.k, data.v, data.y, data.dy, data.dq, data.dk, data.dv};
  for (int64_t sample = 0; sample < form.samples; sample += portion.samples) {
    for (int64_t index = 0; index < form.heads; index += portion.heads) {
      const Head head{std::min(sample, form.samples - portion.samples), index};
      for (size_t id = 0; id < operands.size() && operands[id].data; ++id) {
        at[id] = operands[id].data + data.start(operands[id], head) * size_of(data.dtype);
      }
      at[log_sums] = data.log_sums + data.row(head);
      if (data.mask) at[bias] = setup.bias + head.sample * setup.bias_stride * size_of(data.dtype);
      if (data.piece) {
        at[seed] = &setup.seeds[head.sample * form.heads + head.index].key;
        at[offset] = &setup.seeds[head.sample * form.heads + head.index].offset;
      }
      run(at, workspace + parts.library);
    }
  }
  if (data.mask && !backward) clear_blind_queries(context, data);
}

}  // namespace snug::cuda
