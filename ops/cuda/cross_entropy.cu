#include "snug/ops/cross_entropy.h"
#include "snug/ops/cuda/block_reduce.cuh"

namespace snug {
namespace {

using namespace cuda;

struct MarkLabel {
  float* marks;
  const int32_t* labels;
  LabelRange range;

  __device__ void operator()(int64_t index) const { marks[index] = is_counted(labels[index], range) ? 1 : 0; }
};

// A warp takes each row. With `loss_gradients` it writes the logits' gradient, and otherwise the loss.
template <typename T>
struct SoftmaxRow {
  void* out;
  const T* logits;
  const int32_t* labels;
  const float* counted;
  const float* loss_gradients;
  LabelRange range;

  __device__ void operator()(int64_t index) const {
    const int64_t row = index / kWarp;
    const int lane = index % kWarp;
    const T* x = logits + row * range.classes;
    float largest = -INFINITY;
    for (int64_t i = lane; i < range.classes; i += kWarp) largest = fmaxf(largest, x[i]);
    largest = warp_reduce(largest, Larger());
    float total = 0;
    for (int64_t i = lane; i < range.classes; i += kWarp) total += expf(static_cast<float>(x[i]) - largest);
    total = warp_reduce(total);

    const int32_t label = labels[row];
    const bool counts = is_counted(label, range);
    if (!loss_gradients) {
      const float loss = counts ? (logf(total) + (largest - static_cast<float>(x[label]))) / *counted : 0;
      if (lane == 0) static_cast<float*>(out)[row] = loss;
      return;
    }
    const float weight = loss_gradients[row] / *counted;
    for (int64_t i = lane; i < range.classes; i += kWarp) {
      const float share = expf(static_cast<float>(x[i]) - largest) / total;
      static_cast<T*>(out)[row * range.classes + i] = counts ? weight * (share - (i == label ? 1 : 0)) : 0;
    }
  }
};

}  // namespace

void MarkCounted::run_cuda(const Call& call, Context& context) const {
  const Tensor& labels = call.inputs[0];
  for_each_index(context, labels.elements(), MarkLabel{call.outputs[0].as<float>(), labels.as<int32_t>(), range_});
}

void CrossEntropy::run_cuda(const Call& call, Context& context) const {
  const auto& in = call.inputs;
  with_float(in[0].dtype, [&]<typename T>(Tag<T>) {
    for_each_index(context, in[1].elements() * kWarp,
                   SoftmaxRow<T>{call.outputs[0].data, in[0].as<T>(), in[1].as<int32_t>(), in[2].as<float>(),
                                 backward_ ? in[3].as<float>() : nullptr, range_});
  });
}

}  // namespace snug
