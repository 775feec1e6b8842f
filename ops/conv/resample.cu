#include "snug/ops/conv/resample.h"
#include "snug/ops/cuda/pixels.cuh"
#include "snug/ops/cuda/row_sweep.cuh"

namespace snug {
namespace {

using namespace cuda;

// A thread writes one vector in each of a few rows, and blends a pair of input rows only when the pair changes.
template <typename T, bool Whole, bool Blends, bool Adds>
struct ResampleStrip {
  static constexpr int kRows = Adds ? 4 : 8;

  T* y;
  const T* x;
  const T* addend;
  ImageMap map;
  int channels;
  int strips;  // in each sample

  __device__ void operator()(int64_t index) const {
    const auto at = PixelVector::at(index, channels);
    const int64_t strip = quotient(at.number, map.x.output);
    const auto column = static_cast<int>(at.number - strip * map.x.output);
    const int64_t sample = quotient(strip, strips);
    const int first_row = static_cast<int>(strip - sample * strips) * kRows;
    const int rows = min(+kRows, map.y.output - first_row);
    const int64_t pitch = static_cast<int64_t>(map.x.output) * channels;
    const int64_t first = ((sample * map.y.output + first_row) * map.x.output + column) * channels + at.channel;

    Vector<T> results[kRows] = {};
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      if (Adds && k < rows) results[k] = Vector<T>::template load<Whole>(addend + first + k * pitch, at.count);
    }
    const AxisMap::Blend across = sources(map.x, column);
    Vector<float> upper;
    Vector<float> lower;
    AxisMap::Blend held{-2, -2};
#pragma unroll
    for (int k = 0; k < kRows; ++k) {
      if (k >= rows) break;
      const AxisMap::Blend down = sources(map.y, first_row + k);
      if (down.low != held.low) {
        upper = Blends && down.low == held.high ? lower : blend_row(sample, down.low, across, at);
        if (Blends) lower = blend_row(sample, down.high, across, at);
        held = down;
      }
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const float value = Blends ? (1 - down.share) * upper[i] + down.share * lower[i] : upper[i];
        results[k].set(i, Adds ? results[k][i] + value : value);
      }
      results[k].template store<Whole>(y + first + k * pitch, at.count);
    }
  }

 private:
  __device__ static AxisMap::Blend sources(const AxisMap& axis, int at) {
    return Blends ? axis.linear_sources(at) : axis.sources(at);
  }

  __device__ Vector<float> blend_row(int64_t sample, int row, const AxisMap::Blend& across,
                                     const PixelVector& at) const {
    const auto load = [&](int column) {
      const int64_t pixel = (sample * map.y.input + row) * map.x.input + column;
      return Vector<T>::template load<Whole>(x + pixel * channels + at.channel, at.count);
    };
    const bool outside = !Blends && (row < 0 || across.low < 0);
    const Vector<T> left = outside ? Vector<T>() : load(across.low);
    const Vector<T> right = Blends ? load(across.high) : left;
    Vector<float> result;
#pragma unroll
    for (int i = 0; i < kVector; ++i) {
      result.at[i] = Blends ? (1 - across.share) * left[i] + across.share * right[i] : outside ? map.border : left[i];
    }
    return result;
  }
};

// Over memory as [outer][position][pitch]. A thread gathers one vector at each of a few neighbouring positions, which
// share most of their readers.
template <typename T, bool Whole, bool Blends, int Positions>
struct GatherRun {
  static constexpr int kDepth = 8 / sizeof(T);

  T* dx;
  const T* dy;
  AxisMap map;
  int64_t pitch;
  int runs;  // along the axis

  __device__ void operator()(int64_t index) const {
    const int64_t vectors = ceil_div(pitch, kVector);
    const int64_t run = quotient(index, vectors);
    const int64_t element = (index - run * vectors) * kVector;
    const auto count = static_cast<int>(std::min<int64_t>(pitch - element, +kVector));
    const int64_t outer = quotient(run, runs);
    const int position = static_cast<int>(run - outer * runs) * Positions;
    const int positions = min(Positions, map.input - position);
    const AxisMap::Span readers = map.readers({position, position + positions - 1});

    const T* source = dy + outer * map.output * pitch + element;
    float sums[Positions][kVector] = {};
    for (int first = readers.first; first <= readers.last; first += kDepth) {
      Vector<T> values[kDepth];
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        values[k] = Vector<T>::template load<Whole>(source + min(first + k, readers.last) * pitch, count);
      }
#pragma unroll
      for (int k = 0; k < kDepth; ++k) {
        const AxisMap::Blend blend = Blends ? map.linear_sources(first + k) : map.sources(first + k);
#pragma unroll
        for (int p = 0; p < Positions; ++p) {
          const float weight = first + k <= readers.last ? blend.weight(position + p) : 0;
#pragma unroll
          for (int i = 0; i < kVector; ++i) sums[p][i] += weight * values[k][i];
        }
      }
    }
#pragma unroll
    for (int p = 0; p < Positions; ++p) {
      Vector<T> result;
#pragma unroll
      for (int i = 0; i < kVector; ++i) result.set(i, sums[p][i]);
      if (p < positions) result.template store<Whole>(dx + (outer * map.input + position + p) * pitch + element, count);
    }
  }
};

}  // namespace

void Resample::run_cuda(const Call& call, Context& context) const {
  const Tensor& y = call.outputs[0];
  with_layout(y, [&]<typename T>(Tag<T>, auto whole) {
    with_flag(map.y.blends(), [&](auto blends) {
      with_flag(adds, [&](auto adding) {
        using Work = ResampleStrip<T, decltype(whole)::value, decltype(blends)::value, decltype(adding)::value>;
        const auto strips = static_cast<int>(ceil_div(map.y.output, Work::kRows));
        for_each_index(context, pixel_vectors(y) / map.y.output * strips,
                       Work{y.as<T>(), call.inputs[0].as<T>(), call.inputs.back().as<T>(), map,
                            static_cast<int>(y.channels()), strips});
      });
    });
  });
}

void ResampleGradient::run_cuda(const Call& call, Context& context) const {
  const Tensor& dx = call.outputs[0];
  const int64_t length = pitch(dx);
  const int64_t vectors = dx.elements() / length * ceil_div(length, kVector);
  constexpr int64_t kFillsTheCard = 1 << 18;
  with_layout({{length}, dx.dtype}, [&]<typename T>(Tag<T>, auto whole) {
    with_flag(map_.blends(), [&](auto blends) {
      with_flag(vectors >= kFillsTheCard, [&](auto plenty) {
        constexpr int kPositions = decltype(plenty)::value ? 4 : 1;
        using Work = GatherRun<T, decltype(whole)::value, decltype(blends)::value, kPositions>;
        const auto runs = static_cast<int>(ceil_div(map_.input, kPositions));
        for_each_index(context, vectors / map_.input * runs,
                       Work{dx.as<T>(), call.inputs[0].as<T>(), map_, length, runs});
      });
    });
  });
}

}  // namespace snug
