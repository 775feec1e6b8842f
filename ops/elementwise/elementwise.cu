#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/elementwise/binary.h"
#include "snug/ops/elementwise/cast.h"
#include "snug/ops/elementwise/dropout.h"
#include "snug/ops/elementwise/gelu.h"
#include "snug/ops/elementwise/normalize.h"
#include "snug/ops/elementwise/relu.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

using namespace cuda;

// out[i] = rule(i, a[i], b[i]), with b as a where there is none. A shorter b repeats, and is whole vectors.
template <typename Out, typename In, typename Rule>
struct MapVector {
  Out* out;
  const In* a;
  const In* b;
  int64_t elements;
  int64_t period;  // of b
  Rule rule;

  __device__ void operator()(int64_t index) const {
    const int64_t first = index * kVector;
    const auto count = static_cast<int>(std::min<int64_t>(elements - first, +kVector));
    const auto x = Vector<In>::load_up_to(a + first, count);
    const int64_t phase = first < period ? first : first - quotient(first, period) * period;
    const auto y = b ? Vector<In>::load_up_to(b + phase, count) : x;
    Vector<Out> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) result.set(i, rule(first + i, x[i], y[i]));
    result.store_up_to(out + first, count);
  }
};

template <typename Out, typename In, typename Rule>
void map_as(Context& context, const Call& call, bool two_inputs, const Rule& rule) {
  const int64_t elements = call.outputs[0].elements();
  const In* b = two_inputs ? call.inputs[1].as<In>() : nullptr;
  const int64_t period = two_inputs ? call.inputs[1].elements() : elements;
  for_each_index(
      context, ceil_div(elements, kVector),
      MapVector<Out, In, Rule>{call.outputs[0].as<Out>(), call.inputs[0].as<In>(), b, elements, period, rule});
}

template <typename Rule>
void map_elements(Context& context, const Call& call, bool two_inputs, const Rule& rule) {
  with_float(call.outputs[0].dtype, [&]<typename T>(Tag<T>) { map_as<T, T>(context, call, two_inputs, rule); });
}

struct Identity {
  __device__ float operator()(int64_t, float x, float) const { return x; }
};

struct NormalizeByte {
  Normalize::Rule rule;
  __device__ float operator()(int64_t index, float byte, float) const {
    return rule.apply(static_cast<int>(index - quotient(index, 3) * 3), byte);
  }
};

struct Rectify {
  Activation relu;
  __device__ float operator()(int64_t, float x, float) const { return relu(x); }
};

struct RectifiedSlope {
  Activation relu;
  __device__ float operator()(int64_t, float dy, float y) const { return relu.passes(y) ? dy : 0; }
};

template <typename T>
struct DropVector {
  T* out;
  const T* x;
  const T* addend;
  int64_t elements;
  DropoutMask mask;
  const PieceInfo* piece;

  __device__ void operator()(int64_t index) const {
    const int64_t first = index * kVector;
    const auto count = static_cast<int>(std::min<int64_t>(elements - first, +kVector));
    const auto values = Vector<T>::load_up_to(x + first, count);
    auto result = addend ? Vector<T>::load_up_to(addend + first, count) : Vector<T>();
    Vector<float> factors;
    mask.factors(*piece, first, factors.at);
#pragma unroll
    for (int i = 0; i < kVector; ++i) result.set(i, values[i] * factors[i] + result[i]);
    result.store_up_to(out + first, count);
  }
};

struct GeluValue {
  __device__ float operator()(int64_t, float x, float) const { return Gelu::of(x); }
};

struct GeluSlope {
  __device__ float operator()(int64_t, float dy, float x) const { return GeluGradient::of(dy, x); }
};

struct ByShare {
  bool to_part;
  const PieceInfo* piece;
  __device__ float operator()(int64_t, float x, float) const { return x * Rescale::factor(to_part, *piece); }
};

struct Combine {
  bool adds;
  __device__ float operator()(int64_t, float a, float b) const { return adds ? a + b : a * b; }
};

template <typename T>
struct CombineRepeating {
  Combine combine;
  const T* b;
  int64_t period;
  __device__ float operator()(int64_t index, float a, float) const {
    return combine(index, a, static_cast<float>(b[index - quotient(index, period) * period]));
  }
};

}  // namespace

void Cast::run_cuda(const Call& call, Context& context) const {
  if (call.inputs[0].dtype == DType::i32) return map_as<float, int32_t>(context, call, false, Identity());
  if (call.inputs[0].dtype == DType::u8) return map_as<float, uint8_t>(context, call, false, Identity());
  with_floats(call.inputs[0].dtype, dtype_,
              [&]<typename In, typename Out>(Tag<In>, Tag<Out>) { map_as<Out, In>(context, call, false, Identity()); });
}

void Normalize::run_cuda(const Call& call, Context& context) const {
  with_float(dtype_, [&]<typename Out>(Tag<Out>) { map_as<Out, uint8_t>(context, call, false, NormalizeByte{rule_}); });
}

void Relu::run_cuda(const Call& call, Context& context) const {
  map_elements(context, call, false, Rectify{activation});
}

void ReluGradient::run_cuda(const Call& call, Context& context) const {
  map_elements(context, call, true, RectifiedSlope{activation_});
}

void Dropout::run_cuda(const Call& call, Context& context) const {
  const Tensor& out = call.outputs[0];
  with_float(out.dtype, [&]<typename T>(Tag<T>) {
    for_each_index(context, ceil_div(out.elements(), kVector),
                   DropVector<T>{out.as<T>(), call.inputs[0].as<T>(), adds ? call.inputs[1].as<T>() : nullptr,
                                 out.elements(), mask, call.inputs.back().as<PieceInfo>()});
  });
}

void Gelu::run_cuda(const Call& call, Context& context) const { map_elements(context, call, false, GeluValue()); }

void GeluGradient::run_cuda(const Call& call, Context& context) const {
  map_elements(context, call, true, GeluSlope());
}

void Rescale::run_cuda(const Call& call, Context& context) const {
  map_elements(context, call, false, ByShare{to_part_, call.inputs[1].as<PieceInfo>()});
}

void Binary::run_cuda(const Call& call, Context& context) const {
  const Combine combine{kind == Kind::add};
  const Tensor& b = call.inputs[1];
  if (b.elements() == call.inputs[0].elements() || b.elements() % kVector == 0) {
    return map_elements(context, call, true, combine);
  }
  with_float(b.dtype, [&]<typename T>(Tag<T>) {
    map_as<T, T>(context, call, false, CombineRepeating<T>{combine, b.as<T>(), b.elements()});
  });
}

}  // namespace snug
