#include "snug/ops/conv/window.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "snug/ops/conv/spatial.h"
#include "snug/runtime/arithmetic.h"

namespace snug {

std::array<WindowAxis, 3> slide_axes(const Shape& shape, Size3 kernel, Size3 stride, Size3 padding, Size3 dilation) {
  const Size3 extents = sides_of(shape);
  const auto axis = [&](int64_t Size3::*side) {
    constexpr int64_t kLimit = 1 << 15;
    const auto bounded = [&](const char* name, Size3 size, int64_t least) {
      if (size.*side < least || size.*side > kLimit)
        reject("{} {} is outside {} to {}", name, size.*side, least, kLimit);
      return static_cast<int>(size.*side);
    };
    if (extents.*side > (1 << 30)) reject("{} has a side longer than 2^30", to_string(shape));
    WindowAxis result{.input = static_cast<int>(extents.*side),
                      .kernel = bounded("kernel", kernel, 1),
                      .stride = bounded("stride", stride, 1),
                      .padding = bounded("padding", padding, 0),
                      .dilation = bounded("dilation", dilation, 1)};
    const int slack = result.input + 2 * result.padding - (result.kernel - 1) * result.dilation - 1;
    if (slack < 0) {
      const Shape sizes = with_sides(0, 0, kernel, static_cast<int>(shape.size()) - 2);
      reject("a {}{} kernel does not fit {}", fmt::join(sizes.begin() + 2, sizes.end(), "x"),
             shape.size() == 3 ? "-tap" : "", to_string(shape));
    }
    result.output = slack / result.stride + 1;
    return result;
  };
  const std::array axes{axis(&Size3::depth), axis(&Size3::height), axis(&Size3::width)};
  const auto& [z, y, x] = axes;
  if (std::max(int64_t{z.input} * y.input, int64_t{z.output} * y.output) > INT32_MAX ||
      int64_t{z.kernel} * y.kernel * x.kernel > INT32_MAX) {
    reject("{} has 2^31 rows or more, or its kernel as many taps", to_string(shape));
  }
  return axes;
}

WindowTile window_tile(const WindowAxis& whole, Stretch wanted, bool transposed) {
  const int64_t stride = whole.stride;
  const int64_t reach = int64_t{whole.kernel - 1} * whole.dilation + 1;
  const auto over = [&](Stretch input, Stretch output, int padding) {
    WindowAxis axis = whole;
    axis.input = static_cast<int>(input.count);
    axis.output = static_cast<int>(output.count);
    axis.padding = padding;
    return WindowTile{axis, input, output};
  };
  if (transposed) {
    const int64_t from = wanted.first + whole.padding;
    const int64_t last = std::min<int64_t>(whole.output - 1, (wanted.end() - 1 + whole.padding) / stride);
    const int64_t first = std::min({ceil_div(std::max<int64_t>(0, from - reach + 1), stride), from / stride, last});
    const int64_t start = first * stride - whole.padding;
    const int64_t length = std::max((last - first) * stride + reach, wanted.end() - start);
    return over({start, length}, {first, last - first + 1}, 0);
  }
  int64_t first = wanted.first * stride - whole.padding;
  int64_t end = (wanted.end() - 1) * stride - whole.padding + reach;
  if (first >= 0 && end <= whole.input) return over({first, end - first}, wanted, 0);
  first = std::clamp<int64_t>(first, 0, whole.input - 1) / stride * stride;
  end = std::clamp<int64_t>(end, first + 1, whole.input);
  const int64_t outputs = end == whole.input ? whole.output - first / stride
                                             : (end - first + 2 * int64_t{whole.padding} - reach) / stride + 1;
  return over({first, end - first}, {first / stride, outputs}, whole.padding);
}

Window slide(const TensorType& image, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation) {
  expect_image(image);
  const auto [z, y, x] =
      slide_axes(image.shape, lifted(kernel, 1), lifted(stride, 1), lifted(padding, 0), lifted(dilation, 1));
  return {image.shape[0], y, x};
}

}  // namespace snug
