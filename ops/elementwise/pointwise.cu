#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/elementwise/pointwise.h"

namespace snug {
namespace {

using namespace cuda;

// A number, or a tensor that repeats end to end.
template <typename T>
struct Source {
  const T* values;
  int64_t period;
  float number;

  __device__ Vector<float> load(int64_t first, int count, int64_t elements) const {
    Vector<float> result;
    if (!values || period == 1) {
      const float same = values ? static_cast<float>(*values) : number;
#pragma unroll
      for (int i = 0; i < kVector; ++i) result.at[i] = same;
      return result;
    }
    int64_t phase = period == elements ? first : first - quotient(first, period) * period;
    if (phase % kVector == 0 && phase + count <= period) {
      const auto stored = Vector<T>::load_up_to(values + phase, count);
#pragma unroll
      for (int i = 0; i < kVector; ++i) result.at[i] = stored[i];
      return result;
    }
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      result.at[i] = static_cast<float>(values[phase]);
      if (++phase == period) phase = 0;
    }
    return result;
  }
};

// One kernel serves every function: the choice is the same for all threads, and is made once for eight elements.
template <typename T>
struct PointwiseVector {
  T* out;
  int64_t elements;
  Source<T> sources[Pointwise::kSlots];
  Function function;
  int by;

  __device__ void operator()(int64_t index) const {
    const int64_t first = index * kVector;
    const auto count = static_cast<int>(std::min<int64_t>(elements - first, +kVector));
    const Vector<float> a = sources[0].load(first, count, elements);
    const Vector<float> b = sources[1].load(first, count, elements);
    const Vector<float> c = sources[2].load(first, count, elements);
    const Vector<float> gradient = sources[3].load(first, count, elements);
    Vector<T> result;
    with_formula(function, by, [&](const auto formula) {
#pragma unroll
      for (int i = 0; i < kVector; ++i) result.set(i, formula(a[i], b[i], c[i], gradient[i]));
    });
    result.store_up_to(out + first, count);
  }
};

}  // namespace

void Pointwise::run_cuda(const Call& call, Context& context) const {
  const Tensor& out = call.outputs[0];
  with_float(out.dtype, [&]<typename T>(Tag<T>) {
    PointwiseVector<T> work{out.as<T>(), out.elements(), {}, function_, by_};
    for (int i = 0; i < kSlots; ++i) {
      const Tensor* tensor = slots_[i].input < 0 ? nullptr : &call.inputs[slots_[i].input];
      work.sources[i] = {tensor ? tensor->as<T>() : nullptr, tensor ? tensor->elements() : 1, slots_[i].number};
    }
    for_each_index(context, ceil_div(out.elements(), kVector), work);
  });
}

}  // namespace snug
