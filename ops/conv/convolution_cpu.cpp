#include <algorithm>
#include <numeric>

#include "snug/ops/conv/convolution.h"
#include "snug/ops/linear/matrices.h"
#include "snug/runtime/arithmetic.h"

// Each pass is a matrix product whose patches are gathered a tile at a time.
namespace snug {
namespace {

using cpu::Operand;
using cpu::RowMajor;
using cpu::Strided;
using cpu::Tile;

// Fills a tile whose rows are pixels and whose columns are runs of `channels`, one for each tap.
// `find(pixel, tap row, tap column)` gives the run's first element in `tensor`, or -1 for zeros.
template <typename Find>
RowMajor gather_taps(const Tensor& tensor, const Tile& tile, Size2 pixels, int taps_across, int64_t channels,
                     const Find& find, float* scratch) {
  const int first_tap = static_cast<int>(tile.column / channels);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const Pixel pixel = Pixel::at(tile.row + row, pixels.height, pixels.width);
    float* target = scratch + row * tile.columns;
    int tap_y = first_tap / taps_across;
    int tap_x = first_tap % taps_across;
    for (int64_t channel = tile.column - first_tap * channels, left = tile.columns; left > 0; channel = 0) {
      const int64_t run = std::min(left, channels - channel);
      const int64_t source = find(pixel, tap_y, tap_x);
      if (source < 0) {
        std::fill_n(target, run, 0.0F);
      } else {
        cpu::load_run(tensor, source + channel, run, target);
      }
      target += run;
      left -= run;
      if (++tap_x == taps_across) tap_x = 0, ++tap_y;
    }
  }
  return {scratch, tile.columns};
}

// [output pixels x patch]
Operand patches(const ConvShape& s, const Tensor& x) {
  if (s.pointwise()) return {Strided{&x, s.input_channels}};
  return {[&s, &x](const Tile& tile, float* scratch) {
    const int64_t group_start = tile.product * s.group_inputs();
    const auto find = [&](const Pixel& pixel, int tap_y, int tap_x) -> int64_t {
      const int row = s.y.source(pixel.row, tap_y);
      const int column = s.x.source(pixel.column, tap_x);
      return row < 0 || column < 0 ? -1 : s.input_pixel(pixel.sample, row, column) * s.input_channels + group_start;
    };
    return gather_taps(x, tile, {s.y.output, s.x.output}, s.x.kernel, s.group_inputs(), find, scratch);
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

void input_gradient_phase(const ConvShape& s, const StridePhase& down, const StridePhase& across, const Call& call) {
  const auto position = [&](const Pixel& p) {
    return Pixel{p.sample, down.offset + p.row * s.y.stride, across.offset + p.column * s.x.stride};
  };
  const auto load_gradients = [&](const Tile& tile, float* scratch) {
    const auto find = [&](const Pixel& pixel, int tap_y, int tap_x) -> int64_t {
      const int row = s.y.reader(position(pixel).row, down.tap(tap_y));
      const int column = s.x.reader(position(pixel).column, across.tap(tap_x));
      if (row < 0 || column < 0) return -1;
      return s.output_pixel(pixel.sample, row, column) * s.output_channels + tile.product * s.group_outputs();
    };
    return gather_taps(call.inputs[0], tile, {down.positions, across.positions}, across.taps, s.group_outputs(), find,
                       scratch);
  };
  const auto load_filters = [&](const Tile& tile, float* scratch) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      const auto index = static_cast<int>((tile.row + row) / s.group_outputs());
      const int64_t filter = tile.product * s.group_outputs() + (tile.row + row) % s.group_outputs();
      const int tap = down.tap(index / across.taps) * s.x.kernel + across.tap(index % across.taps);
      cpu::load_run(call.inputs[1], filter * s.patch() + tap * s.group_inputs() + tile.column, tile.columns,
                    scratch + row * tile.columns);
    }
    return RowMajor{scratch, tile.columns};
  };
  const auto store = [&](const Tile& tile, const float* result) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      const Pixel p = position(Pixel::at(tile.row + row, down.positions, across.positions));
      const int64_t first = s.input_pixel(p.sample, p.row, p.column) * s.input_channels;
      cpu::store_run(call.outputs[0], first + tile.product * s.group_inputs() + tile.column, tile.columns,
                     result + row * tile.columns);
    }
  };
  cpu::multiply({s.samples * down.positions * across.positions, s.group_inputs(),
                 s.group_outputs() * down.taps * across.taps, s.groups},
                {load_gradients}, {load_filters}, store);
}

void input_gradient(const ConvShape& s, const Call& call) {
  if (s.pointwise()) {
    cpu::multiply({s.input_pixels(), s.input_channels, s.output_channels}, {outputs(s, call.inputs[0])},
                  {filters(s, call.inputs[1])}, Strided{call.outputs.data(), s.input_channels});
    return;
  }
  for (int row = 0; row < std::min(s.y.stride, s.y.input); ++row) {
    for (int column = 0; column < std::min(s.x.stride, s.x.input); ++column) {
      input_gradient_phase(s, {s.y, row}, {s.x, column}, call);
    }
  }
}

}  // namespace

void Convolution::run_cpu(const Call& call) const {
  const ConvShape& s = shape;
  switch (pass) {
    case Pass::forward:
      return cpu::multiply({s.output_pixels(), s.group_outputs(), s.patch(), s.groups}, patches(s, call.inputs[0]),
                           {filters(s, call.inputs[1]), true}, outputs(s, call.outputs[0]));
    case Pass::input_gradient: return input_gradient(s, call);
    case Pass::weight_gradient:
      return cpu::multiply({s.group_outputs(), s.patch(), s.output_pixels(), s.groups},
                           {outputs(s, call.inputs[0]), true}, patches(s, call.inputs[1]), filters(s, call.outputs[0]),
                           call.workspace);
  }
}

}  // namespace snug
