#include "snug/ops/cuda/block_reduce.cuh"
#include "snug/ops/cuda/row_sweep.cuh"
#include "snug/ops/norm/fold.h"

// The fold's small matrices.
namespace snug {
namespace {

using namespace cuda;

// A call's addresses, indexed by the op's own names.
template <int Inputs, int Outputs>
struct Addresses {
  const float* in[Inputs];
  float* out[Outputs];
  FoldShape shape;

  static Addresses of(const Call& call, const FoldShape& shape) {
    Addresses result{.shape = shape};
    for (int i = 0; i < Inputs; ++i) result.in[i] = call.inputs[i].as<float>();
    for (int i = 0; i < Outputs; ++i) result.out[i] = call.outputs[i].as<float>();
    return result;
  }
  /// The piece is each op's last input.
  __device__ float rows() const { return shape.rows(*reinterpret_cast<const PieceInfo*>(in[Inputs - 1])); }

  /// The sum of `term(c)` over a filter, which a warp shares out.
  template <typename Term>
  __device__ float sum_over_filter(const Term& term) const {
    float sum = 0;
#pragma unroll 4
    for (int c = threadIdx.x % kWarp; c < shape.inputs; c += kWarp) sum += term(c);
    return warp_reduce(sum);
  }
};

template <typename T>
struct FilterRow : Addresses<FoldFilters::kPiece + 1, FoldFilters::kWeightedCovariance + 1> {
  __device__ void operator()(int64_t index) const {
    using enum FoldFilters::Input;
    using enum FoldFilters::Output;
    const int64_t k = index / kWarp;
    const int64_t start = k * shape.inputs;
    const auto w = [&](int c) { return __ldg(in[kWeight] + start + c); };
    const auto mu = [&](int c) { return __ldg(in[kInputMean] + c); };
    const float mean = sum_over_filter([&](int c) { return w(c) * mu(c); });
    const float shift = sum_over_filter([&](int c) { return w(c) * in[kPivot][c]; });
    const float per_row = 1 / rows();
    const float variance = rectify(sum_over_filter([&](int c) {
      const float covariance = fmaf(-mean, mu(c), __ldg(in[kWeightedGram] + start + c) * per_row);
      out[kWeightedCovariance][start + c] = covariance;
      return covariance * w(c);
    }));
    const float scale = Affine::of(variance, in[kGamma][k], shape.epsilon).scale;
    const float offset = sum_over_filter([&](int c) {
      const T rounded = scale * w(c);
      reinterpret_cast<T*>(out[kFilters])[start + c] = rounded;
      return static_cast<float>(rounded) * mu(c);
    });
    if (index % kWarp != 0) return;
    out[kMean][k] = mean + shift;
    out[kVariance][k] = variance;
    out[kBias][k] = in[kBeta][k] - offset;
  }
};

struct GradientRow : Addresses<FoldWeightGradient::kPiece + 1, FoldWeightGradient::kSlopedWeight + 1> {
  __device__ void operator()(int64_t index) const {
    using enum FoldWeightGradient::Input;
    using enum FoldWeightGradient::Output;
    const int64_t k = index / kWarp;
    const int64_t start = k * shape.inputs;
    const float sum = in[kSums][k];
    const auto at = [&](FoldWeightGradient::Input matrix, int c) { return __ldg(in[matrix] + start + c); };
    const auto cross = [&](int c) { return fmaf(-sum, __ldg(in[kInputMean] + c), at(kCross, c)); };
    const Affine affine = Affine::of(in[kVariance][k], in[kGamma][k], shape.epsilon);
    const float dgamma = affine.inverse_deviation * sum_over_filter([&](int c) { return at(kWeight, c) * cross(c); });
    const float pull = -affine.scale * affine.inverse_deviation * dgamma;
    const float slope = pull / rows();
#pragma unroll 4
    for (int c = index % kWarp; c < shape.inputs; c += kWarp) {
      out[kDweight][start + c] = affine.scale * cross(c) + pull * at(kWeightedCovariance, c);
      out[kSlopedWeight][start + c] = slope * at(kWeight, c);
    }
    if (index % kWarp == 0) out[kDgamma][k] = dgamma;
  }
};

// A block takes eight columns.
template <typename T, bool Whole>
struct CorrectionColumns : Addresses<FoldCorrection::kPiece + 1, FoldCorrection::kConstant + 1> {
  __device__ void operator()(int64_t /*index*/) const {
    using enum FoldCorrection::Input;
    using enum FoldCorrection::Output;
    const int64_t width = shape.inputs;
    const Lane lane({.channels = static_cast<int>(width)}, blockIdx.x);
    Vector<float> constant{};
    const float per_row = 1 / rows();
#pragma unroll 4
    for (int64_t k = threadIdx.x; k < shape.outputs; k += kThreads) {
      const auto filter = Vector<T>::template load<Whole>(
          reinterpret_cast<const T*>(in[kFilters]) + k * width + lane.channel, lane.count);
#pragma unroll
      for (int i = 0; i < kVector; ++i) constant.at[i] -= in[kSums][k] * per_row * filter[i];
    }
    Vector<float> scales{};
    for (int64_t c = threadIdx.x; c < width; c += kThreads) {
      const auto row = lane.constants<Whole>(in[kCorrection] + c * width);
#pragma unroll
      for (int i = 0; i < kVector; ++i) scales.at[i] = fmaxf(scales[i], fabsf(row[i]));
    }
    block_reduce(scales, Larger());
#pragma unroll
    for (int i = 0; i < kVector; ++i) scales.at[i] = FoldCorrection::column_scale(scales[i]);
    for (int64_t c = threadIdx.x; c < width; c += kThreads) {
      const auto row = lane.constants<Whole>(in[kCorrection] + c * width);
      Vector<T> rounded;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        rounded.set(i, row[i] / scales[i]);
        constant.at[i] -= rounded[i] * scales[i] * in[kInputMean][c];
      }
      rounded.template store<Whole>(reinterpret_cast<T*>(out[kRounded]) + c * width + lane.channel, lane.count);
    }
    block_reduce(constant);
    if (threadIdx.x != 0) return;
    scales.store<Whole>(out[kScales] + lane.channel, lane.count);
    constant.store<Whole>(out[kConstant] + lane.channel, lane.count);
  }
};

template <typename Work>
void run(Context& context, const Call& call, const FoldShape& shape, int64_t threads) {
  for_each_index(context, threads, Work{Work::of(call, shape)});
}

}  // namespace

void FoldFilters::run_cuda(const Call& call, Context& context) const {
  with_float(dtype_, [&]<typename T>(Tag<T>) { run<FilterRow<T>>(context, call, shape, shape.outputs * kWarp); });
}

void FoldWeightGradient::run_cuda(const Call& call, Context& context) const {
  run<GradientRow>(context, call, shape_, shape_.outputs * kWarp);
}

void FoldCorrection::run_cuda(const Call& call, Context& context) const {
  with_layout(call.inputs[kFilters], [&]<typename T>(Tag<T>, auto whole) {
    run<CorrectionColumns<T, decltype(whole)::value>>(context, call, shape_,
                                                      ceil_div(shape_.inputs, kVector) * kThreads);
  });
}

}  // namespace snug
