#include <algorithm>
#include <array>
#include <numeric>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/conv/depthwise_cpu.h"
#include "snug/ops/linear/matrices.h"
#include "snug/runtime/arithmetic.h"

// Each pass is a matrix product whose patches are gathered a tile at a time.
namespace snug {
namespace {

using cpu::Operand;
using cpu::RowMajor;
using cpu::Strided;
using cpu::Tile;

// The taps that a gather walks through, the last axis fastest.
struct TapGrid {
  int down = 1;
  int across = 1;
};

// Fills a tile whose rows are pixels and whose columns are runs of `channels`, one for each tap. `finder(pixel)` gives
// `find(tap plane, tap row, tap column)`, which gives the run's first element in `tensor`, or -1 for zeros.
template <typename Finder>
RowMajor gather_taps(const Tensor& tensor, const Tile& tile, Size2 pixels, TapGrid taps, int64_t channels,
                     const Finder& finder, float* scratch) {
  const int first_tap = static_cast<int>(tile.column / channels);
  const std::array first{first_tap / taps.across / taps.down, first_tap / taps.across % taps.down,
                         first_tap % taps.across};
  for (int64_t row = 0; row < tile.rows; ++row) {
    const auto find = finder(Pixel::at(tile.row + row, pixels.height, pixels.width));
    float* target = scratch + row * tile.columns;
    auto [tap_z, tap_y, tap_x] = first;
    for (int64_t channel = tile.column - first_tap * channels, left = tile.columns; left > 0; channel = 0) {
      const int64_t run = std::min(left, channels - channel);
      const int64_t source = find(tap_z, tap_y, tap_x);
      if (source < 0) {
        std::fill_n(target, run, 0.0F);
      } else {
        cpu::load_run(tensor, source + channel, run, target);
      }
      target += run;
      left -= run;
      if (++tap_x == taps.across) tap_x = 0, ++tap_y;
      if (tap_y == taps.down) tap_y = 0, ++tap_z;
    }
  }
  return {scratch, tile.columns};
}

// [output pixels x patch]
Operand patches(const ConvShape& s, const Tensor& x) {
  if (s.pointwise()) return {Strided{&x, s.input_channels}};
  return {[&s, &x](const Tile& tile, float* scratch) {
    const int64_t group_start = tile.product * s.group_inputs();
    const auto finder = [&](const Pixel& pixel) {
      return [&, voxel = Voxel::of(pixel, s.z.output)](int tap_z, int tap_y, int tap_x) {
        const int64_t source = s.source_voxel(voxel, tap_z, tap_y, tap_x);
        return source < 0 ? -1 : source * s.input_channels + group_start;
      };
    };
    return gather_taps(x, tile, {s.y.output, s.x.output}, {s.y.kernel, s.x.kernel}, s.group_inputs(), finder, scratch);
  }};
}

Strided filters(const ConvShape& s, const Tensor& w) { return {&w, s.patch(), s.group_outputs() * s.patch()}; }

Strided outputs(const ConvShape& s, const Tensor& y) { return {&y, s.output_channels, s.group_outputs()}; }

// The input positions that are equal modulo the stride, and the only taps that reach them.
struct StridePhase {
  int offset = 0;
  int positions = 0;
  int first_tap = 0;
  int tap_step = 1;
  int taps = 0;

  StridePhase(const WindowAxis& axis, int offset)
      : offset(offset),
        positions(static_cast<int>(ceil_div(axis.input - offset, axis.stride))),
        tap_step(axis.stride / std::gcd(axis.stride, axis.dilation)) {
    while (first_tap < axis.kernel && (offset + axis.padding - first_tap * axis.dilation) % axis.stride != 0)
      ++first_tap;
    taps = static_cast<int>(ceil_div(axis.kernel - first_tap, tap_step));
  }
  int tap(int index) const { return first_tap + index * tap_step; }
};

void input_gradient_phase(const ConvShape& s, const StridePhase& deep, const StridePhase& down,
                          const StridePhase& across, const Call& call) {
  const auto position = [&](const Pixel& pixel) {
    const Voxel v = Voxel::of(pixel, deep.positions);
    return Voxel{v.sample, deep.offset + v.plane * s.z.stride, down.offset + v.row * s.y.stride,
                 across.offset + v.column * s.x.stride};
  };
  const auto load_gradients = [&](const Tile& tile, float* scratch) {
    const auto finder = [&](const Pixel& pixel) {
      return [&, voxel = position(pixel)](int tap_z, int tap_y, int tap_x) {
        const int64_t reader = s.reader_voxel(voxel, deep.tap(tap_z), down.tap(tap_y), across.tap(tap_x));
        return reader < 0 ? -1 : reader * s.output_channels + tile.product * s.group_outputs();
      };
    };
    return gather_taps(call.inputs[0], tile, {down.positions, across.positions}, {down.taps, across.taps},
                       s.group_outputs(), finder, scratch);
  };
  std::vector<int> taps;
  for (int z = 0; z < deep.taps; ++z) {
    for (int y = 0; y < down.taps; ++y) {
      for (int x = 0; x < across.taps; ++x)
        taps.push_back(deep.tap(z) * s.taps() + down.tap(y) * s.x.kernel + across.tap(x));
    }
  }
  const auto load_filters = [&](const Tile& tile, float* scratch) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      const int64_t filter = tile.product * s.group_outputs() + (tile.row + row) % s.group_outputs();
      const int tap = taps[(tile.row + row) / s.group_outputs()];
      cpu::load_run(call.inputs[1], filter * s.patch() + tap * s.group_inputs() + tile.column, tile.columns,
                    scratch + row * tile.columns);
    }
    return RowMajor{scratch, tile.columns};
  };
  const auto store = [&](const Tile& tile, const float* result) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      const Voxel v = position(Pixel::at(tile.row + row, down.positions, across.positions));
      const int64_t first = s.input_pixel(v.sample * s.z.input + v.plane, v.row, v.column) * s.input_channels;
      cpu::store_run(call.outputs[0], first + tile.product * s.group_inputs() + tile.column, tile.columns,
                     result + row * tile.columns);
    }
  };
  cpu::multiply({s.samples * deep.positions * down.positions * across.positions, s.group_inputs(),
                 s.group_outputs() * deep.taps * down.taps * across.taps, s.groups},
                {load_gradients}, {load_filters}, store);
}

void input_gradient(const ConvShape& s, const Call& call) {
  if (s.pointwise()) {
    cpu::multiply({s.input_pixels(), s.input_channels, s.output_channels}, {outputs(s, call.inputs[0])},
                  {filters(s, call.inputs[1])}, Strided{call.outputs.data(), s.input_channels});
    return;
  }
  for (int plane = 0; plane < std::min(s.z.stride, s.z.input); ++plane) {
    for (int row = 0; row < std::min(s.y.stride, s.y.input); ++row) {
      for (int column = 0; column < std::min(s.x.stride, s.x.input); ++column)
        input_gradient_phase(s, {s.z, plane}, {s.y, row}, {s.x, column}, call);
    }
  }
}

}  // namespace

void Convolution::run_cpu(const Call& call) const {
  const ConvShape& s = shape;
  if (cpu::runs_depthwise(s)) return cpu::run_depthwise(s, pass, call);
  switch (pass) {
    case Pass::forward:
      return cpu::multiply({s.output_voxels(), s.group_outputs(), s.patch(), s.groups}, patches(s, call.inputs[0]),
                           {filters(s, call.inputs[1]), true}, outputs(s, call.outputs[0]));
    case Pass::input_gradient: return input_gradient(s, call);
    case Pass::weight_gradient:
      return cpu::multiply({s.group_outputs(), s.patch(), s.output_voxels(), s.groups},
                           {outputs(s, call.inputs[0]), true}, patches(s, call.inputs[1]), filters(s, call.outputs[0]),
                           call.workspace);
  }
}

}  // namespace snug
