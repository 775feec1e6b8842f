#pragma once

#include "snug/runtime/ir/tensor_type.h"

namespace snug {

/// A window sliding along one axis of an image.
struct WindowAxis {
  int input = 1;
  int output = 1;
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  /// The input position under `tap` of the window at `at`, or -1 in the padding.
  constexpr int source(int at, int tap) const {
    const int position = at * stride - padding + tap * dilation;
    return position >= 0 && position < input ? position : -1;
  }
  /// The window whose `tap` covers the input position `position`, or -1.
  constexpr int reader(int position, int tap) const {
    const int reach = position + padding - tap * dilation;
    return reach >= 0 && reach % stride == 0 && reach / stride < output ? reach / stride : -1;
  }
  constexpr bool pointwise() const { return kernel == 1 && stride == 1 && padding == 0; }
};

/// A pixel's number taken apart.
struct Pixel {
  int64_t sample = 0;
  int row = 0;
  int column = 0;

  static constexpr Pixel at(int64_t number, int height, int width) {
    const int64_t line = number / width;
    return {line / height, static_cast<int>(line % height), static_cast<int>(number - line * width)};
  }
};

struct Window {
  int64_t samples = 1;
  WindowAxis y;
  WindowAxis x;

  constexpr int taps() const { return y.kernel * x.kernel; }
  constexpr int64_t input_pixels() const { return samples * y.input * x.input; }
  constexpr int64_t output_pixels() const { return samples * y.output * x.output; }
  constexpr int64_t input_pixel(int64_t sample, int row, int column) const {
    return (sample * y.input + row) * x.input + column;
  }
  constexpr int64_t output_pixel(int64_t sample, int row, int column) const {
    return (sample * y.output + row) * x.output + column;
  }

  /// Calls `use(tap, input pixel)` for each tap of an output pixel's window that is not in the padding.
  template <typename Use>
  void for_sources(const Pixel& output, const Use& use) const {
    for (int tap = 0; tap < taps(); ++tap) {
      const int row = y.source(output.row, tap / x.kernel);
      const int column = x.source(output.column, tap % x.kernel);
      if (row >= 0 && column >= 0) use(tap, input_pixel(output.sample, row, column));
    }
  }
  /// Calls `use(tap, output pixel)` for each window that covers an input pixel.
  template <typename Use>
  void for_readers(const Pixel& input, const Use& use) const {
    for (int tap = 0; tap < taps(); ++tap) {
      const int row = y.reader(input.row, tap / x.kernel);
      const int column = x.reader(input.column, tap % x.kernel);
      if (row >= 0 && column >= 0) use(tap, output_pixel(input.sample, row, column));
    }
  }

  constexpr bool strided() const { return y.stride > 1 || x.stride > 1; }
  /// For a 1x1 kernel: the input pixel that an output pixel takes, and the output pixel that takes an input, or -1.
  int64_t sampled_pixel(int64_t output) const {
    if (strided()) for_sources(Pixel::at(output, y.output, x.output), [&](int, int64_t input) { output = input; });
    return output;
  }
  int64_t sampling_pixel(int64_t input) const {
    int64_t found = strided() ? -1 : input;
    if (strided()) for_readers(Pixel::at(input, y.input, x.input), [&](int, int64_t output) { found = output; });
    return found;
  }
};

/// Throws InputError for sizes that make no sense, or that leave no output.
Window slide(const TensorType& image, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation = 1);

}  // namespace snug
