#pragma once

#include "snug/ops/conv/window.h"
#include "snug/ops/cuda/kernel.cuh"
#include "snug/runtime/error.h"

// Finding pixels without dividing: a division costs more than all else that these kernels do with a pixel.
namespace snug::cuda {

/// Divides numbers below 2^31 by multiplying.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor) : divisor_(static_cast<int>(divisor)) {
    while ((int64_t{1} << shift_) < divisor) ++shift_;
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - divisor) << 32) / divisor + 1);
  }

  __device__ int quotient(int number) const { return (__umulhi(number, multiplier_) + number) >> shift_; }
  __device__ int remainder(int number) const { return number - quotient(number) * divisor_; }

 private:
  int divisor_ = 1;
  int shift_ = 0;
  uint32_t multiplier_ = 1;
};

/// The windows that cover an input position.
struct Covering {
  int first;
  int last;
};

class FastWindow : public Window {
 public:
  FastWindow() = default;
  explicit FastWindow(const Window& window)
      : Window(window),
        input_{Divisor(y.input), Divisor(x.input)},
        output_{Divisor(y.output), Divisor(x.output)},
        stride_{Divisor(y.stride), Divisor(x.stride)} {
    if (std::max(input_pixels(), output_pixels()) > INT32_MAX) {
      throw InputError("a GPU takes fewer than 2^31 pixels at once; use a smaller batch or micro-batches");
    }
  }

  __device__ Pixel input_at(int64_t number) const { return input_.split(static_cast<int>(number)); }
  __device__ Pixel output_at(int64_t number) const { return output_.split(static_cast<int>(number)); }
  __device__ Covering rows_over(const Pixel& pixel) const { return covering(y, stride_.y, pixel.row); }
  __device__ Covering columns_over(const Pixel& pixel) const { return covering(x, stride_.x, pixel.column); }
  /// The tap with which the window at (row, column) covers the input pixel.
  __device__ int tap_over(const Pixel& pixel, int row, int column) const {
    return (pixel.row + y.padding - row * y.stride) * x.kernel + pixel.column + x.padding - column * x.stride;
  }

  __device__ int64_t sampled_pixel(int64_t output) const {
    if (!strided()) return output;
    const Pixel pixel = output_at(output);
    return input_pixel(pixel.sample, pixel.row * y.stride, pixel.column * x.stride);
  }
  __device__ int64_t sampling_pixel(int64_t input) const {
    if (!strided()) return input;
    const Pixel pixel = input_at(input);
    if (stride_.y.remainder(pixel.row) != 0 || stride_.x.remainder(pixel.column) != 0) return -1;
    return output_pixel(pixel.sample, stride_.y.quotient(pixel.row), stride_.x.quotient(pixel.column));
  }

 private:
  struct Divisors {
    Divisor y;
    Divisor x;

    __device__ Pixel split(int number) const {
      const int line = x.quotient(number);
      return {y.quotient(line), y.remainder(line), x.remainder(number)};
    }
  };

  __device__ static Covering covering(const WindowAxis& axis, const Divisor& stride, int position) {
    return {stride.quotient(max(0, position + axis.padding - axis.kernel + axis.stride)),
            min(axis.output - 1, stride.quotient(position + axis.padding))};
  }

  Divisors input_;
  Divisors output_;
  Divisors stride_;
};

/// A thread's share of a channels-last image: up to 8 channels of one pixel.
struct PixelVector {
  int64_t number;  // the pixel's
  int channel;
  int count;
  int64_t first;  // the element's index

  __device__ static PixelVector at(int64_t index, int channels) {
    const int vectors = (channels + kVector - 1) / kVector;
    const int64_t number = quotient(index, vectors);
    const int channel = static_cast<int>(index - number * vectors) * kVector;
    return {number, channel, min(kVector, channels - channel), number * channels + channel};
  }
};

inline int64_t pixel_vectors(const Tensor& image) { return image.rows() * ceil_div(image.channels(), kVector); }

}  // namespace snug::cuda
