#include <cfloat>

#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/loss/cross_entropy.h"

namespace snug {
namespace {

using namespace cuda;

struct WeighLabel {
  float* weights;
  const int32_t* labels;
  WeighLabels::Rule rule;

  __device__ void operator()(int64_t index) const { weights[index] = rule.weight(labels[index]); }
};

// A warp takes each row, or a thread if rows are short. With `loss_gradients` it writes the logits' gradient, and
// otherwise the loss.
template <typename T, int Lanes>
struct SoftmaxRow {
  void* out;
  const T* logits;
  const int32_t* labels;
  const float* batch_weight;
  const float* loss_gradients;
  Target target;
  int64_t pitch;

  template <typename Combine = Plus>
  __device__ static float over_lanes(float value, Combine combine = {}) {
    return Lanes == 1 ? value : warp_reduce(value, combine);
  }

  __device__ void operator()(int64_t index) const {
    const int64_t row = index / Lanes;
    const int64_t first = row * pitch;
    run(row, index % Lanes, logits + first, loss_gradients ? static_cast<T*>(out) + first : nullptr);
  }

  __device__ void run(int64_t row, int lane, const T* x, T* dx) const {
    const int64_t classes = target.range.classes;
    float largest = -INFINITY;
    for (int64_t i = lane; i < classes; i += Lanes) largest = fmaxf(largest, x[i]);
    largest = over_lanes(largest, Larger());
    float total = 0;
    for (int64_t i = lane; i < classes; i += Lanes) total += expf(static_cast<float>(x[i]) - largest);
    total = over_lanes(total);

    const int32_t label = labels[row];
    const bool counts = is_counted(label, target.range) && *batch_weight > 0;
    const float mass = counts ? target.total(label) : 0;
    if (!loss_gradients) {
      const auto term = [&](int64_t i) { return target.at(i, label) * (largest - static_cast<float>(x[i])); };
      float terms = 0;
      if (target.spread > 0) {
        for (int64_t i = lane; i < classes; i += Lanes) terms += term(i);
        terms = over_lanes(terms);
      } else if (counts) {
        terms = term(label);  // the other logits may be minus infinity
      }
      if (lane == 0) static_cast<float*>(out)[row] = counts ? (mass * logf(total) + terms) / *batch_weight : 0;
      return;
    }
    const float scale = loss_gradients[row] / *batch_weight;
    for (int64_t i = lane; i < classes; i += Lanes) {
      const float share = mass / total * expf(static_cast<float>(x[i]) - largest);
      dx[i] = counts ? scale * (share - target.at(i, label)) : 0;
    }
    for (int64_t i = classes + lane; i < pitch; i += Lanes) dx[i] = 0;
  }
};

template <typename T>
__device__ void copy_in_block(T* target, const T* source, int elements) {
  for (int first = threadIdx.x * kVector; first < elements; first += kThreads * kVector) {
    const int count = min(kVector, elements - first);
    Vector<T>::load_up_to(source + first, count).store_up_to(target + first, count);
  }
}

// Short rows pass through shared memory, so that the card's memory sees whole vectors.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    short_rows_kernel(int64_t rows, const __grid_constant__ SoftmaxRow<T, 1> work) {
  extern __shared__ uint4 words[];
  const auto classes = static_cast<int>(work.pitch);
  const int64_t first_row = static_cast<int64_t>(blockIdx.x) * kThreads;
  const auto count = static_cast<int>(std::min<int64_t>(rows - first_row, +kThreads));
  T* staged = reinterpret_cast<T*>(words);
  copy_in_block(staged, work.logits + first_row * classes, count * classes);
  __syncthreads();
  T* own = staged + threadIdx.x * classes;
  if (threadIdx.x < count) work.run(first_row + threadIdx.x, 0, own, own);
  __syncthreads();
  if (work.loss_gradients) copy_in_block(static_cast<T*>(work.out) + first_row * classes, staged, count * classes);
}

// So many that few rows are under way at once, and the gradient's second pass finds its row in L2.
constexpr int kLongRowThreads = 1024;

template <typename Combine>
__device__ float over_long_row(float value, Combine combine) {
  __shared__ float by_warp[kLongRowThreads / kWarp];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_reduce(by_warp[threadIdx.x % kWarp], combine);
}

// A block takes each row, as of a vocabulary, and finds its largest logit and its total in one pass.
template <typename T>
__global__ void __launch_bounds__(kLongRowThreads) long_rows_kernel(const __grid_constant__ SoftmaxRow<T, kWarp> work) {
  const Target& target = work.target;
  const int64_t row = blockIdx.x;
  const T* x = work.logits + row * work.pitch;
  const auto classes = static_cast<int>(target.range.classes);
  const int32_t label = work.labels[row];
  const bool counts = is_counted(label, target.range) && *work.batch_weight > 0;

  float own_largest = -FLT_MAX;
  float own_total = 0;
#pragma unroll 2
  for (int first = threadIdx.x * kVector; first < classes; first += kLongRowThreads * kVector) {
    const auto vector = Vector<T>::load(x + first);
    float logits[kVector];
    float largest = own_largest;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      logits[i] = first + i < classes ? vector[i] : -INFINITY;
      largest = fmaxf(largest, logits[i]);
    }
    own_total *= __expf(own_largest - largest);
    own_largest = largest;
#pragma unroll
    for (int i = 0; i < kVector; ++i) own_total += __expf(logits[i] - largest);
  }
  const float largest = over_long_row(own_largest, Larger());
  const float total = over_long_row(own_total * __expf(own_largest - largest), Plus());
  const float mass = counts ? target.total(label) : 0;

  if (!work.loss_gradients) {
    const auto term = [&](int i) { return target.at(i, label) * (largest - static_cast<float>(x[i])); };
    float terms = 0;
    for (int i = threadIdx.x; target.spread > 0 && i < classes; i += kLongRowThreads) terms += term(i);
    terms = target.spread > 0 ? over_long_row(terms, Plus()) : counts ? term(label) : 0;
    if (threadIdx.x == 0)
      static_cast<float*>(work.out)[row] = counts ? (mass * logf(total) + terms) / *work.batch_weight : 0;
    return;
  }
  const float scale = work.loss_gradients[row] / *work.batch_weight;
  const float share = mass / total;
  const auto write = [&](int first, Vector<T> vector) {
    // Nearly every vector holds neither the label nor padding.
    const bool plain = counts && target.spread == 0 && first + kVector <= classes && label / kVector != first / kVector;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const float probability = share * __expf(vector[i] - largest);
      vector.set(i, plain                           ? scale * probability
                    : counts && first + i < classes ? scale * (probability - target.at(first + i, label))
                                                    : 0);
    }
    vector.store(static_cast<T*>(work.out) + row * work.pitch + first);
  };
  // From the end, which L2 most surely still holds. The output may be x, so the compiler would start no load early.
  constexpr int kTurn = kLongRowThreads * kVector;
  constexpr int kAtOnce = 8 / sizeof(T);
  for (int last = (work.pitch - 1) / kTurn * kTurn + threadIdx.x * kVector; last >= 0; last -= kAtOnce * kTurn) {
    const auto real = [&](int first) { return first >= 0 && first < work.pitch; };
    Vector<T> vectors[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (real(last - i * kTurn)) vectors[i] = Vector<T>::load(x + last - i * kTurn);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (real(last - i * kTurn)) write(last - i * kTurn, vectors[i]);
    }
  }
}

}  // namespace

void WeighLabels::run_cuda(const Call& call, Context& context) const {
  const Tensor& labels = call.inputs[0];
  for_each_index(context, labels.elements(), WeighLabel{call.outputs[0].as<float>(), labels.as<int32_t>(), rule(call)});
}

void CrossEntropy::run_cuda(const Call& call, Context& context) const {
  const auto& in = call.inputs;
  const int64_t pitch = in[0].channels();
  with_float(in[0].dtype, [&]<typename T>(Tag<T>) {
    with_flag(pitch < kWarp, [&](auto short_rows) {
      constexpr int kLanes = decltype(short_rows)::value ? 1 : kWarp;
      const SoftmaxRow<T, kLanes> work{call.outputs[0].data,
                                       in[0].as<T>(),
                                       in[1].as<int32_t>(),
                                       in[2].as<float>(),
                                       backward_ ? in.back().as<float>() : nullptr,
                                       target(call),
                                       pitch};
      const int64_t rows = in[1].elements();
      if constexpr (kLanes == 1) {
        const auto staged_bytes = static_cast<int>(kThreads * pitch * sizeof(T));
        launch(context, short_rows_kernel<T>, {dim3(ceil_div(rows, kThreads)), kThreads, staged_bytes}, rows, work);
      } else if (pitch >= kLongRowThreads * kVector / 2 && pitch % kVector == 0) {
        launch(context, long_rows_kernel<T>, {dim3(rows), kLongRowThreads}, work);
      } else {
        for_each_index(context, rows * kLanes, work);
      }
    });
  });
}

}  // namespace snug
