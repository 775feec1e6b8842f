#include "snug/ops/optimizer/many_tensors.cuh"
#include "snug/ops/optimizer/state_writes.h"
#include "snug/runtime/ir/state.h"

namespace snug {
namespace {

using namespace cuda;

struct Pair {
  std::byte* target;
  const std::byte* source;
  int64_t elements;
  DType source_type;
};

struct AddRun {
  static constexpr int kWidth = kVector;
  const PieceInfo* piece;

  template <typename T>
  __device__ void add(float* target, const T* source, int count) const {
    const auto value = Vector<T>::load_up_to(source, count);
    auto total = piece->first == 0 ? Vector<float>() : Vector<float>::load_up_to(target, count);
#pragma unroll
    for (int i = 0; i < kVector; ++i) total.at[i] += value[i];
    total.store_up_to(target, count);
  }
  __device__ void operator()(const Pair& pair, int64_t first, int count) const {
    float* target = reinterpret_cast<float*>(pair.target) + first;
    if (pair.source_type == DType::f16) return add(target, reinterpret_cast<const __half*>(pair.source) + first, count);
    if (pair.source_type == DType::bf16)
      return add(target, reinterpret_cast<const __nv_bfloat16*>(pair.source) + first, count);
    add(target, reinterpret_cast<const float*>(pair.source) + first, count);
  }
};

struct WriteFactors {
  Carry::Factors* factors;
  const PieceInfo* piece;

  __device__ void operator()(int64_t) const { *factors = Carry::Factors::of(*piece); }
};

struct CopyRun {
  static constexpr int kWidth = sizeof(uint4);
  const int32_t* skip;

  __device__ void operator()(const Pair& pair, int64_t first, int count) const {
    if (skip && *skip) return;
    if (count == kWidth) {
      *reinterpret_cast<uint4*>(pair.target + first) = *reinterpret_cast<const uint4*>(pair.source + first);
      return;
    }
    for (int i = 0; i < count; ++i) pair.target[first + i] = pair.source[first + i];
  }
};

template <typename T>
struct NarrowRun {
  static constexpr int kWidth = kVector;

  __device__ void operator()(const Pair& pair, int64_t first, int count) const {
    const auto wide = Vector<float>::load_up_to(reinterpret_cast<const float*>(pair.source) + first, count);
    Vector<T> narrow;
#pragma unroll
    for (int i = 0; i < kVector; ++i) narrow.set(i, wide[i]);
    narrow.store_up_to(reinterpret_cast<T*>(pair.target) + first, count);
  }
};

template <typename T>
struct CollectElement {
  float* batch;
  const T* values;
  int64_t sample_elements;
  const PieceInfo* piece;
  Collect::Place place;

  __device__ void operator()(int64_t index) const {
    const int64_t at = place.of(index);
    if (at < piece->samples * sample_elements) batch[piece->first * sample_elements + at] = values[index];
  }
};

Pair pair_of(const Tensor& target, const Tensor& source) {
  return {target.data, source.data, source.elements(), source.dtype};
}

}  // namespace

void Accumulate::run_cuda(const Call& call, Context& context) const {
  std::vector<Pair> pairs;
  for (size_t i = 0; i < call.outputs.size(); ++i) pairs.push_back(pair_of(call.outputs[i], part(call, i)));
  for_each_run(context, pairs, AddRun{call.inputs.back().as<PieceInfo>()});
}

void Carry::run_cuda(const Call& call, Context& context) const {
  for_each_index(context, 1, WriteFactors{call.outputs[0].as<Factors>(), call.inputs[0].as<PieceInfo>()});
}

void Assign::run_cuda(const Call& call, Context& context) const {
  const bool conditional = call.inputs.size() > 2 * call.outputs.size();
  std::vector<Pair> pairs;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Tensor& source = call.inputs[call.outputs.size() + i];
    pairs.push_back({call.outputs[i].data, source.data, source.bytes(), DType::u8});
  }
  for_each_run(context, pairs, CopyRun{conditional ? call.inputs.back().as<int32_t>() : nullptr});
}

void AssignNarrowed::run_cuda(const Call& call, Context& context) const {
  std::vector<Pair> pairs;
  for (size_t i = 0; i < places_.size(); ++i)
    pairs.push_back(pair_of(target(call, i), call.inputs[call.outputs.size() + i]));
  with_float(call.outputs[0].dtype, [&]<typename T>(Tag<T>) { for_each_run(context, pairs, NarrowRun<T>()); });
}

void NarrowAll::run_cuda(const Call& call, Context& context) const {
  std::vector<Pair> pairs;
  for (size_t i = 0; i < call.inputs.size(); ++i) pairs.push_back(pair_of(call.outputs[i], call.inputs[i]));
  with_half(dtype_, [&]<typename T>(Tag<T>) { for_each_run(context, pairs, NarrowRun<T>()); });
}

void Collect::run_cuda(const Call& call, Context& context) const {
  const Tensor& value = call.inputs[1];
  with_float(value.dtype, [&]<typename T>(Tag<T>) {
    for_each_index(context, value.elements(),
                   CollectElement<T>{call.outputs[0].as<float>(), value.as<T>(),
                                     call.outputs[0].elements() / call.outputs[0].shape[0],
                                     call.inputs[2].as<PieceInfo>(), place_});
  });
}

}  // namespace snug
