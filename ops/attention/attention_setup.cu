#include "snug/ops/attention/attention_cudnn.h"
#include "snug/ops/cuda/kernel.cuh"

namespace snug::cuda {
namespace {

template <typename T>
struct WriteBias {
  AttentionData data;
  CudnnAttentionSetup setup;

  __device__ void operator()(int64_t index) const {
    const bool shown = data.shows({index / setup.bias_stride}, index % setup.bias_stride);
    reinterpret_cast<T*>(setup.bias)[index] = static_cast<T>(shown ? 0 : -CudnnAttentionSetup::kPenalty);
  }
};

struct WriteSeed {
  AttentionData data;
  CudnnAttentionSetup setup;

  __device__ void operator()(int64_t index) const { setup.seeds[index] = {data.dropout(data.head(index)).key, 0}; }
};

template <typename T>
struct ClearIfBlind {
  AttentionData data;

  __device__ void operator()(int64_t row) const {
    if (!(data.log_sums[row] < -CudnnAttentionSetup::kPenalty / 2)) return;
    data.log_sums[row] = CudnnAttentionSetup::kPenalty;
    T* y = reinterpret_cast<T*>(data.y.data) +
           data.start(data.y, data.head(row / data.form.queries), row % data.form.queries);
    for (int i = 0; i < data.form.head_size; i += kVector) Vector<T>{}.store(y + i);
  }
};

}  // namespace

void write_setup(Context& context, const AttentionData& data, const CudnnAttentionSetup& setup) {
  if (data.piece) for_each_index(context, data.form.samples * data.form.heads, WriteSeed{data, setup});
  if (!data.mask) return;
  with_float(data.dtype, [&]<typename T>(Tag<T>) {
    for_each_index(context, data.form.samples * setup.bias_stride, WriteBias<T>{data, setup});
  });
}

void clear_blind_queries(Context& context, const AttentionData& data) {
  with_float(data.dtype,
             [&]<typename T>(Tag<T>) { for_each_index(context, data.form.query_rows(), ClearIfBlind<T>{data}); });
}

}  // namespace snug::cuda
