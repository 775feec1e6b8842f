#include "snug/ops/conv/depthwise_cpu.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/linear/matrices.h"
#include "snug/runtime/arithmetic.h"

namespace snug::cpu {
namespace {

using Pass = Convolution::Pass;

constexpr int64_t kBandFilters = 64;
constexpr int64_t kBandWeights = 8192;  // at least those of one channel

using BandRun = std::array<float, kBandFilters>;
using BandWeights = std::array<float, kBandWeights>;  // [tap][filter]

// Neighbouring input channels and their filters.
class Band {
 public:
  static int64_t channels_of(const ConvShape& s) {
    return std::min(kBandFilters, kBandWeights / s.filter_taps()) / s.group_outputs();
  }
  static int64_t count(const ConvShape& s) { return ceil_div(s.groups, channels_of(s)); }

  Band(const ConvShape& s, int64_t index)
      : channel(index * channels_of(s)),
        channels(std::min(channels_of(s), s.groups - channel)),
        filter(channel * s.group_outputs()),
        filters(channels * s.group_outputs()),
        s_(s) {}

  /// For each filter, its channel of an input voxel. `spread` is scratch.
  const float* inputs(Segment& x, int64_t voxel, BandRun& spread) const {
    const float* values = x.load(voxel * s_.input_channels + channel, channels);
    if (filters == channels) return values;
    for (int64_t i = 0; i < channels; ++i) std::fill_n(&spread[i * s_.group_outputs()], s_.group_outputs(), values[i]);
    return spread.data();
  }
  const float* outputs(Segment& y, int64_t voxel) const { return y.load(voxel * s_.output_channels + filter, filters); }

  void add_products(float* sums, const float* a, const float* b) const {
#pragma omp simd
    for (int64_t i = 0; i < filters; ++i) sums[i] += a[i] * b[i];
  }

  const int64_t channel;
  const int64_t channels;
  const int64_t filter;
  const int64_t filters;

 private:
  const ConvShape& s_;
};

// Calls `use(tap, voxel of the other side)` for each tap that is not in the padding.
template <typename Use>
void for_taps(const ConvShape& s, bool transposed, const Voxel& voxel, const Use& use) {
  for (int z = 0, tap = 0; z < s.z.kernel; ++z) {
    for (int y = 0; y < s.y.kernel; ++y) {
      for (int x = 0; x < s.x.kernel; ++x, ++tap) {
        const int64_t other = transposed ? s.reader_voxel(voxel, z, y, x) : s.source_voxel(voxel, z, y, x);
        if (other >= 0) use(tap, other);
      }
    }
  }
}

void filter_band(const ConvShape& s, bool transposed, const Band& band, int64_t first, int64_t end, const Call& call) {
  BandWeights weights;
  Segment stored(call.inputs[1]);
  for (int64_t i = 0; i < band.filters; ++i) {
    const int64_t start = (band.filter + i) * s.filter_taps();
    for_segments(0, s.filter_taps(), [&](int64_t tap, int64_t count) {
      const float* values = stored.load(start + tap, count);
      for (int64_t t = 0; t < count; ++t) weights[(tap + t) * band.filters + i] = values[t];
    });
  }
  const auto side = transposed ? &WindowAxis::input : &WindowAxis::output;
  Segment in(call.inputs[0]);
  BandRun spread;
  for (int64_t number = first; number < end; ++number) {
    BandRun sums{};
    for_taps(s, transposed, Voxel::of(Pixel::at(number, s.y.*side, s.x.*side), s.z.*side), [&](int tap, int64_t other) {
      band.add_products(sums.data(), transposed ? band.outputs(in, other) : band.inputs(in, other, spread),
                        &weights[tap * band.filters]);
    });
    if (!transposed) {
      store_run(call.outputs[0], number * s.output_channels + band.filter, band.filters, sums.data());
      continue;
    }
    for (int64_t i = 0, m = s.group_outputs(); m > 1 && i < band.channels; ++i)
      sums[i] = std::accumulate(sums.begin() + i * m, sums.begin() + (i + 1) * m, 0.0F);
    store_run(call.outputs[0], number * s.input_channels + band.channel, band.channels, sums.data());
  }
}

// Adds the products of these output voxels to `totals`, which lie as the filters do.
void add_weight_gradients(const ConvShape& s, const Band& band, int64_t first, int64_t end, const Call& call,
                          float* totals) {
  BandWeights sums;
  std::fill_n(sums.begin(), s.filter_taps() * band.filters, 0.0F);
  Segment dy(call.inputs[0]);
  Segment x(call.inputs[1]);
  BandRun spread;
  for (int64_t number = first; number < end; ++number) {
    const float* gradients = band.outputs(dy, number);
    for_taps(s, false, Voxel::of(Pixel::at(number, s.y.output, s.x.output), s.z.output), [&](int tap, int64_t source) {
      band.add_products(&sums[tap * band.filters], gradients, band.inputs(x, source, spread));
    });
  }
  for (int64_t i = 0; i < band.filters; ++i) {
    for (int tap = 0; tap < s.filter_taps(); ++tap)
      totals[(band.filter + i) * s.filter_taps() + tap] += sums[tap * band.filters + i];
  }
}

constexpr int64_t kRunVoxels = 256;

// Few channels make few bands, so the voxels are shared out too.
int64_t weight_slices(const ConvShape& s) {
  constexpr int64_t kMostSums = 16384;
  return std::clamp<int64_t>(kMostSums / (s.output_channels * s.filter_taps()), 1,
                             ceil_div(s.output_voxels(), kRunVoxels));
}

void weight_gradient(const ConvShape& s, const Call& call) {
  const int64_t weights = s.output_channels * s.filter_taps();
  const int64_t slices = weight_slices(s);
  auto* totals = reinterpret_cast<float*>(call.workspace.data());
  std::fill_n(totals, slices * weights, 0.0F);
  parallel_for(slices * Band::count(s), 1, [&](int64_t job, int64_t /*count*/) {
    const int64_t slice = job % slices;
    for (int64_t first = slice * kRunVoxels; first < s.output_voxels(); first += slices * kRunVoxels) {
      add_weight_gradients(s, {s, job / slices}, first, std::min(first + kRunVoxels, s.output_voxels()), call,
                           totals + slice * weights);
    }
  });
  for (int64_t slice = 1; slice < slices; ++slice) {
    for (int64_t i = 0; i < weights; ++i) totals[i] += totals[slice * weights + i];
  }
  store_run(call.outputs[0], 0, weights, totals);
}

}  // namespace

Bytes depthwise_workspace(const ConvShape& shape, Pass pass) {
  if (pass != Pass::weight_gradient) return 0;
  return weight_slices(shape) * shape.output_channels * shape.filter_taps() * size_of(DType::f32);
}

void run_depthwise(const ConvShape& shape, Pass pass, const Call& call) {
  if (pass == Pass::weight_gradient) return weight_gradient(shape, call);
  const bool transposed = pass == Pass::input_gradient;
  const int64_t voxels = transposed ? shape.input_voxels() : shape.output_voxels();
  const int64_t bands = Band::count(shape);
  parallel_for(ceil_div(voxels, kRunVoxels) * bands, 1, [&](int64_t job, int64_t /*count*/) {
    const int64_t first = job / bands * kRunVoxels;
    filter_band(shape, transposed, {shape, job % bands}, first, std::min(first + kRunVoxels, voxels), call);
  });
}

}  // namespace snug::cpu
