#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/norm/group_norm.h"

// Each way there are three kernels: a sweep of each sample for its channels' sums, a warp for each group's totals, and
// a sweep that writes the result.
namespace snug {
namespace {

using namespace cuda;

template <typename T>
struct Grouped {
  const T* x;
  const T* dy;  // null on the way forward
  const float* gamma;
  GroupMoments* moments;
  float2* partial;  // [sample][slice][channel]
  Matrix matrix;
  int64_t samples;
  int slices;
  int groups;
  int width;

  Grouped(const Call& call, const Tensor& moments, const T* dy)
      : x(call.inputs[0].as<T>()),
        dy(dy),
        gamma(call.inputs[1].as<float>()),
        moments(moments.as<GroupMoments>()),
        partial(reinterpret_cast<float2*>(call.workspace.data())),
        matrix(Matrix::of(call.inputs[0])),
        samples(moments.shape[0]),
        slices(static_cast<int>(group_norm_slices(call.inputs[0]))),
        groups(static_cast<int>(moments.shape[1])),
        width(matrix.channels / groups) {}

  Grid grid() const {
    constexpr int64_t kDeepestGrid = 65535;
    const int64_t vectors = ceil_div(matrix.channels, kVector);
    const int lanes = lanes_for(vectors, 32);
    return {dim3(ceil_div(vectors, lanes), slices, std::min(samples, kDeepestGrid)), dim3(lanes, kThreads / lanes)};
  }
  constexpr float2* partial_of(int64_t sample) const { return partial + sample * slices * matrix.channels; }

  __device__ int64_t element(int64_t sample, int64_t row, int channel) const {
    return (sample * matrix.sample_rows + row) * matrix.channels + channel;
  }
  __device__ int group_of(const Lane& lane, int i) const { return min(groups - 1, (lane.channel + i) / width); }
  /// Sums are taken around the group's first element, so that a large mean cannot swamp the variance in FP32.
  __device__ float pivot(int64_t sample, int group) const { return x[element(sample, 0, group * width)]; }
  __device__ float group_elements() const { return static_cast<float>(matrix.sample_rows * width); }

  /// Calls `use(first element, x, dy)` for this thread's rows of a sample.
  template <bool Whole, bool Backward, Direction Way, typename Use>
  __device__ void sweep_sample(int64_t sample, const Lane& lane, const Use& use) const {
    struct Row {
      Vector<T> x, dy;
    };
    const auto load = [&](int64_t row) {
      const int64_t first = element(sample, row, lane.channel);
      return Row{Vector<T>::template load<Whole>(x + first, lane.count),
                 Backward ? Vector<T>::template load<Whole>(dy + first, lane.count) : Vector<T>()};
    };
    sweep<8 / sizeof(T), Way>(matrix.sample_rows, load, [&](int64_t row, const Row& in) {
      use(element(sample, row, lane.channel), in.x, in.dy);
    });
  }
};

// With d = x - centre: the sums of d * d and d going forward, and of dy * d and dy going back.
template <typename T, bool Whole, bool Backward>
__global__ void __launch_bounds__(kThreads) sums_kernel(const __grid_constant__ Grouped<T> in) {
  const Lane lane(in.matrix);
  for (int64_t sample = blockIdx.z; sample < in.samples; sample += gridDim.z) {
    Sums sums;
    if (lane.count > 0) {
      float centre[kVector];
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const int group = in.group_of(lane, i);
        centre[i] = Backward ? in.moments[sample * in.groups + group].mean : in.pivot(sample, group);
      }
      const auto add = [&](int64_t, const Vector<T>& x, const Vector<T>& dy) {
#pragma unroll
        for (int i = 0; i < kVector; ++i) {
          const float offset = x[i] - centre[i];
          const float term = Backward ? dy[i] : offset;
          sums.first[i] += term * offset;
          sums.second[i] += term;
        }
      };
      in.template sweep_sample<Whole, Backward, Direction::backward>(sample, lane, add);
    }
    sums.write(in.partial_of(sample), in.matrix.channels);
    __syncthreads();
  }
}

template <typename T>
struct FinishMoments {
  Grouped<T> in;
  float epsilon;

  __device__ void operator()(int64_t index) const {
    const int64_t number = index / kWarp;
    const int64_t sample = quotient(number, in.groups);
    const auto group = static_cast<int>(number - sample * in.groups);
    const float2* partial = in.partial_of(sample) + group * in.width;
    float2 total{};
#pragma unroll 4
    for (int i = index % kWarp; i < in.slices * in.width; i += kWarp) {
      const float2 part = partial[i / in.width * in.matrix.channels + i % in.width];
      total = {total.x + part.x, total.y + part.y};
    }
    const float offset = warp_reduce(total.y) / in.group_elements();
    const float variance = rectify(fmaf(-offset, offset, warp_reduce(total.x) / in.group_elements()));
    if (index % kWarp == 0) in.moments[number] = {in.pivot(sample, group) + offset, 1 / sqrtf(variance + epsilon)};
  }
};

template <typename T>
struct FinishCorrections {
  Grouped<T> in;
  float* dgamma;
  float* dbeta;
  GroupCorrection* corrections;
  int lanes;  // that take a channel each; the rest of the warp shares out the slices

  __device__ void operator()(int64_t index) const {
    const int64_t number = index / kWarp;
    const int lane = index % kWarp;
    const int64_t sample = quotient(number, in.groups);
    const int first_channel = static_cast<int>(number - sample * in.groups) * in.width;
    const GroupMoments moments = in.moments[number];
    float products = 0;
    float gradients = 0;
    for (int done = 0; done < in.width; done += lanes) {
      const int within = done + lane % lanes;
      float2 total{};
#pragma unroll 4
      for (int slice = lane / lanes; slice < in.slices && within < in.width; slice += kWarp / lanes) {
        const float2 part = in.partial_of(sample)[slice * in.matrix.channels + first_channel + within];
        total = {total.x + part.x, total.y + part.y};
      }
      for (int apart = lanes; apart < kWarp; apart *= 2) {
        total = {total.x + __shfl_xor_sync(~0U, total.x, apart), total.y + __shfl_xor_sync(~0U, total.y, apart)};
      }
      if (lane >= lanes || within >= in.width) continue;
      total.x *= moments.inverse_deviation;
      dgamma[number * in.width + within] = total.x;
      dbeta[number * in.width + within] = total.y;
      products += in.gamma[first_channel + within] * total.x;
      gradients += in.gamma[first_channel + within] * total.y;
    }
    const auto correction = GroupCorrection::of(moments, warp_reduce(products) / in.group_elements(),
                                                warp_reduce(gradients) / in.group_elements());
    if (lane == 0) corrections[number] = correction;
  }
};

// out = dy * scale + (x - mean) * slope + offset, where going forward there is no dy.
template <typename T, bool Whole, bool Backward>
__global__ void __launch_bounds__(kThreads)
    apply_kernel(T* out, const __grid_constant__ Grouped<T> in, const float* beta, const GroupCorrection* corrections) {
  const Lane lane(in.matrix);
  if (lane.count <= 0) return;
  const auto gamma = lane.constants<Whole>(in.gamma);
  const auto shift = Backward ? Vector<float>() : lane.constants<Whole>(beta);
  for (int64_t sample = blockIdx.z; sample < in.samples; sample += gridDim.z) {
    float mean[kVector];
    float scale[kVector];
    GroupCorrection line[kVector];
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      const int64_t number = sample * in.groups + in.group_of(lane, i);
      mean[i] = in.moments[number].mean;
      scale[i] = gamma[i] * in.moments[number].inverse_deviation;
      line[i] = Backward ? corrections[number] : GroupCorrection{scale[i], shift[i]};
    }
    const auto write = [&](int64_t first, const Vector<T>& x, const Vector<T>& dy) {
      Vector<T> result;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float value = fmaf(x[i] - mean[i], line[i].slope, line[i].offset);
        result.set(i, Backward ? fmaf(dy[i], scale[i], value) : value);
      }
      result.template store<Whole>(out + first, lane.count);
    };
    in.template sweep_sample<Whole, Backward, Direction::forward>(sample, lane, write);
  }
}

}  // namespace

void GroupNorm::run_cuda(const Call& call, Context& context) const {
  with_layout(call.inputs[0], [&]<typename T>(Tag<T>, auto whole) {
    constexpr bool kWhole = decltype(whole)::value;
    const Grouped<T> in(call, call.outputs[1], nullptr);
    launch(context, sums_kernel<T, kWhole, false>, in.grid(), in);
    for_each_index(context, in.samples * in.groups * kWarp, FinishMoments<T>{in, epsilon_});
    launch(context, apply_kernel<T, kWhole, false>, in.grid(), call.outputs[0].as<T>(), in, call.inputs[2].as<float>(),
           nullptr);
  });
}

void GroupNormGradient::run_cuda(const Call& call, Context& context) const {
  with_layout(call.inputs[kX], [&]<typename T>(Tag<T>, auto whole) {
    constexpr bool kWhole = decltype(whole)::value;
    const Grouped<T> in(call, call.inputs[kMoments], call.inputs[kDy].as<T>());
    auto* corrections = reinterpret_cast<GroupCorrection*>(in.partial_of(in.samples));
    launch(context, sums_kernel<T, kWhole, true>, in.grid(), in);
    for_each_index(context, in.samples * in.groups * kWarp,
                   FinishCorrections<T>{in, call.outputs[1].as<float>(), call.outputs[2].as<float>(), corrections,
                                        lanes_for(in.width, kWarp)});
    launch(context, apply_kernel<T, kWhole, true>, in.grid(), call.outputs[0].as<T>(), in, nullptr, corrections);
  });
}

}  // namespace snug
