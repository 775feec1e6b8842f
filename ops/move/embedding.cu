#include <bit>

#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/move/embedding.h"
#include "snug/ops/optimizer/state_writes.h"

namespace snug {
namespace {

using namespace cuda;

template <typename T, typename Stored, bool Whole>
struct PickVector {
  T* out;
  const Stored* table;
  const int32_t* ids;
  int64_t rows;
  int64_t features;

  __device__ void operator()(int64_t index) const {
    const int64_t vectors = (features + kVector - 1) / kVector;
    const int64_t token = quotient(index, vectors);
    const int64_t feature = (index - token * vectors) * kVector;
    const auto count = static_cast<int>(std::min<int64_t>(features - feature, +kVector));
    const int64_t id = ids[token];
    const auto row = id >= 0 && id < rows ? Vector<Stored>::template load<Whole>(table + id * features + feature, count)
                                          : Vector<Stored>();
    Vector<T> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) result.set(i, row[i]);
    result.template store<Whole>(out + token * features + feature, count);
  }
};

constexpr int kBlockRows = 32;
constexpr int kWarpTokens = 8 * kWarp;

// A block owns kBlockRows of the table's rows, and a thread one feature of them, so the sums need no atomics. It reads
// through its slice of the ids for its own. Frequent words have neighbouring ids, so block b takes rows b, b +
// gridDim.x and so on, where gridDim.x is a power of two.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    scatter_kernel(EmbeddingGradient::Form form, int64_t tokens, int64_t features, const T* dy, const int32_t* ids,
                   const Carry::Factors* carry, float* out) {
  __shared__ float sums[kBlockRows][kThreads];
  __shared__ uint16_t found[kWarps * kWarpTokens];  // a token's place in the tile * kBlockRows + its row
  __shared__ int found_counts[kWarps];
  const int64_t feature = static_cast<int64_t>(blockIdx.y) * kThreads + threadIdx.x;
  const unsigned warp = threadIdx.x / kWarp;
  const unsigned lane = threadIdx.x % kWarp;
  for (int row = 0; row < kBlockRows; ++row) sums[row][threadIdx.x] = 0;

  uint32_t named_rows = 0;
  const int64_t end = tokens * (blockIdx.z + 1) / gridDim.z;
  for (int64_t tile = tokens * blockIdx.z / gridDim.z; tile < end; tile += kWarps * kWarpTokens) {
    int count = 0;
#pragma unroll
    for (int i = 0; i < kWarpTokens; i += kWarp) {
      const unsigned place = warp * kWarpTokens + i + lane;
      const int32_t id = tile + place < end ? __ldg(ids + tile + place) : -1;
      const bool own = (id & (gridDim.x - 1)) == blockIdx.x && id >= 0 && id < form.count && id != form.padding;
      const unsigned owners = __ballot_sync(~0U, own);
      if (own)
        found[warp * kWarpTokens + count + __popc(owners & ((1U << lane) - 1))] = place * kBlockRows + id / gridDim.x;
      count += __popc(owners);
    }
    if (lane == 0) found_counts[warp] = count;
    if (__syncthreads_or(count) == 0) continue;
    for (int from = 0; from < kWarps && feature < features; ++from) {
#pragma unroll 4
      for (int i = 0, last = found_counts[from]; i < last; ++i) {
        const unsigned entry = found[from * kWarpTokens + i];
        sums[entry % kBlockRows][threadIdx.x] +=
            static_cast<float>(dy[(tile + entry / kBlockRows) * features + feature]);
        named_rows |= 1U << entry % kBlockRows;
      }
    }
    __syncthreads();
  }

  const bool adds = carry && carry->of_state != 0;
  for (int row = 0; row < kBlockRows && feature < features; ++row) {
    const int64_t id = static_cast<int64_t>(row) * gridDim.x + blockIdx.x;
    if (id >= form.count || (adds && !(named_rows >> row & 1))) continue;
    float& total = out[(blockIdx.z * form.count + id) * features + feature];
    total = adds ? total + sums[row][threadIdx.x] : sums[row][threadIdx.x];
  }
}

}  // namespace

void Embedding::run_cuda(const Call& call, Context& context) const {
  const Tensor& table = call.inputs[0];
  const Tensor& out = call.outputs[0];
  with_floats(out.dtype, table.dtype, [&]<typename T, typename Stored>(Tag<T>, Tag<Stored>) {
    with_flag(out.channels() % kVector == 0, [&]<bool Whole>(std::bool_constant<Whole>) {
      for_each_index(context, out.rows() * ceil_div(out.channels(), kVector),
                     PickVector<T, Stored, Whole>{out.as<T>(), table.as<Stored>(), call.inputs[1].as<int32_t>(),
                                                  table.rows(), table.channels()});
    });
  });
}

void EmbeddingGradient::run_cuda(const Call& call, Context& context) const {
  const Tensor* in = &call.inputs[form.accumulates ? 1 : 0];
  const Tensor& dy = in[0];
  const dim3 blocks(std::bit_ceil<uint32_t>(ceil_div(form.count, kBlockRows)), ceil_div(dy.channels(), kThreads),
                    form.slices);
  with_float(dy.dtype, [&]<typename T>(Tag<T>) {
    launch(context, scatter_kernel<T>, {blocks, kThreads}, form, dy.rows(), dy.channels(), dy.as<T>(),
           in[1].as<int32_t>(), form.accumulates ? in[2].as<Carry::Factors>() : nullptr, call.outputs[0].as<float>());
  });
}

}  // namespace snug
