#include "tests/support/convolution_cases.h"

#include <algorithm>
#include <random>

namespace snug::testing {

std::vector<ConvolutionPass> passes_of(const ConvShape& s, DType dtype) {
  using enum Convolution::Pass;
  const TensorType x{s.input_shape(), dtype};
  const TensorType w{{s.output_channels, s.group_inputs(), int64_t{s.z.kernel} * s.y.kernel, s.x.kernel}, dtype};
  const TensorType y{s.output_shape(), dtype};
  return {
      {{forward, s, y.shape}, {x, w}}, {{input_gradient, s, x.shape}, {y, w}}, {{weight_gradient, s, w.shape}, {y, x}}};
}

ConvShape slim_shape(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto from = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  // The groups, the inputs and outputs of each, and the longest kernel.
  constexpr std::array<std::array<int, 4>, 10> kChannels{{{18, 4, 4, 3},
                                                          {1, 16, 72, 4},
                                                          {9, 8, 8, 4},
                                                          {3, 32, 32, 3},
                                                          {8, 3, 5, 3},
                                                          {5, 16, 16, 3},
                                                          {3, 24, 24, 2},
                                                          {1, 8, 8, 4},
                                                          {4, 2, 14, 3},
                                                          {2, 60, 36, 1}}};
  const auto [groups, inputs, outputs, longest] = kChannels[seed % kChannels.size()];
  const auto axis = [&, longest = longest] {
    WindowAxis a{.kernel = std::max(from(1, longest), from(1, longest)), .stride = std::max(1, from(0, 3))};
    a.padding = from(-1, a.kernel);
    a.dilation = std::max(1, from(-1, 3));
    a.output = from(1, 40 / a.stride);
    a.input = std::max(1, (a.output - 1) * a.stride + (a.kernel - 1) * a.dilation + 1 - a.padding - from(-2, 2));
    return a;
  };
  return {{from(1, 3), axis(), axis()}, groups * inputs, groups * outputs, groups};
}

}  // namespace snug::testing
