#include "snug/ops/conv/window.h"

#include "snug/ops/checks.h"

namespace snug {

Window slide(const TensorType& image, Size2 kernel, Size2 stride, Size2 padding, Size2 dilation) {
  expect_image(image);
  const auto axis = [&](int64_t input, int64_t Size2::*side) {
    constexpr int64_t kLimit = 1 << 15;
    const auto bounded = [&](const char* name, Size2 size, int64_t least) {
      if (size.*side < least || size.*side > kLimit)
        reject("{} {} is outside {} to {}", name, size.*side, least, kLimit);
      return static_cast<int>(size.*side);
    };
    if (input > (1 << 30)) reject("{} has a side longer than 2^30", to_string(image.shape));
    WindowAxis result{.input = static_cast<int>(input),
                      .kernel = bounded("kernel", kernel, 1),
                      .stride = bounded("stride", stride, 1),
                      .padding = bounded("padding", padding, 0),
                      .dilation = bounded("dilation", dilation, 1)};
    const int slack = result.input + 2 * result.padding - (result.kernel - 1) * result.dilation - 1;
    if (slack < 0) reject("a {}x{} kernel does not fit {}", kernel.height, kernel.width, to_string(image.shape));
    result.output = slack / result.stride + 1;
    return result;
  };
  return {image.shape[0], axis(image.shape[2], &Size2::height), axis(image.shape[3], &Size2::width)};
}

}  // namespace snug
