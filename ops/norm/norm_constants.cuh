#pragma once

#include "snug/ops/cuda/row_sweep.cuh"

namespace snug::cuda {

/// The inputs that every batch norm kernel starts with.
template <typename T>
struct Norm {
  const T* x;
  const float* mean;
  const float* variance;
  const float* gamma;
  const float* beta;
  float epsilon;

  static Norm of(const Call& call, const NormForm& form) {
    const auto floats = [&](NormInput input) { return call.inputs[input].as<float>(); };
    return {call.inputs[kNormX].as<T>(), floats(kNormMean), floats(kNormVariance),
            floats(kNormGamma),          floats(kNormBeta), form.epsilon};
  }
};

/// A thread's channels' constants. The compiler drops those that a kernel does not use.
struct LaneAffine {
  Vector<float> mean;
  Vector<float> beta;
  Affine at[kVector];

  template <bool Whole, typename T>
  __device__ static LaneAffine load(const Norm<T>& norm, const Lane& lane) {
    LaneAffine result{lane.constants<Whole>(norm.mean), lane.constants<Whole>(norm.beta)};
    const auto variance = lane.constants<Whole>(norm.variance);
    const auto gamma = lane.constants<Whole>(norm.gamma);
#pragma unroll
    for (int i = 0; i < kVector; ++i) result.at[i] = Affine::of(variance[i], gamma[i], norm.epsilon);
    return result;
  }
  __device__ float apply(int i, float x) const { return fmaf(x - mean[i], at[i].scale, beta[i]); }
};

/// NormInputGradient's inputs. With constant statistics the sums are null.
template <typename T>
struct NormGradient {
  Norm<T> norm;
  const T* dy;
  const float* dgamma;
  const float* dbeta;
  Matrix matrix;

  static NormGradient of(const Call& call, const NormForm& form) {
    using enum NormInputGradient::Input;
    const Tensor none{};
    const Tensor& dgamma = form.batch_statistics ? call.inputs[kDgamma] : none;
    const Tensor& dbeta = form.batch_statistics ? call.inputs[kDbeta] : none;
    const Tensor& piece = form.batch_statistics ? call.inputs[kPiece] : none;
    return {Norm<T>::of(call, form), call.inputs[kDy].as<T>(), dgamma.as<float>(), dbeta.as<float>(),
            Matrix::of(call.inputs[kNormX], piece.as<PieceInfo>())};
  }
};

struct LaneGradient {
  LaneAffine affine;
  int64_t real_rows;
  NormInputGradient::Correction corrections[kVector];

  template <bool Whole, typename T>
  __device__ static LaneGradient load(const NormGradient<T>& in, const Lane& lane) {
    LaneGradient result{LaneAffine::load<Whole>(in.norm, lane), in.matrix.real_rows()};
    if (!in.dgamma) return result;
    const auto dgamma = lane.constants<Whole>(in.dgamma);
    const auto dbeta = lane.constants<Whole>(in.dbeta);
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      result.corrections[i] =
          NormInputGradient::Correction::of(result.affine.at[i], dgamma[i], dbeta[i], result.real_rows);
    }
    return result;
  }
  __device__ float dx(int i, int64_t row, float x, float g) const {
    const float correction = fmaf(x - affine.mean[i], corrections[i].slope, corrections[i].offset);
    return row < real_rows ? fmaf(g, affine.at[i].scale, correction) : 0;
  }
};

}  // namespace snug::cuda
