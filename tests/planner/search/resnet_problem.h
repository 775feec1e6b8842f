#pragma once

#include <algorithm>
#include <array>
#include <functional>

#include "snug/planner/search/problem.h"

namespace snug::search::testing {

/// A training step with the sizes, traits and rough times of a bottleneck ResNet at batch 256 in FP16.
class ResNetProblem {
 public:
  static Problem build(const std::array<int, 4>& blocks) {
    ResNetProblem net;
    net.write_step(blocks);
    return net.problem_;
  }

 private:
  struct Map {
    int tensor;
    int64_t channels;
    int64_t side;
  };
  using Backward = std::function<int(int)>;  // from the gradient of the output to that of the input
  struct Layer {
    Map output;
    Backward backward;
  };
  static constexpr int64_t kScratch = 8 << 20;

  int tensor(int64_t bytes) {
    problem_.tensor_bytes.push_back((bytes + 255) / 256 * 256);
    return static_cast<int>(problem_.tensor_bytes.size()) - 1;
  }
  int64_t bytes(int tensor) const { return problem_.tensor_bytes[tensor]; }
  Map map(int64_t channels, int64_t side) { return {tensor(512 * channels * side * side), channels, side}; }

  Task& task(const std::vector<int>& reads, const std::vector<int>& writes, double flops = 0) {
    double traffic = 0;
    for (int t : reads) traffic += bytes(t);
    for (int t : writes) traffic += bytes(t);
    const double cost = 3e-6 + std::max(traffic / 2.5e12, flops / 5e14);
    return problem_.tasks.emplace_back(Task{cost, flops > 0 ? kScratch : 0, reads, writes, {}, true});
  }

  Layer convolution(Map x, int64_t channels, int kernel, int stride) {
    const int weight = tensor(2 * channels * x.channels * kernel * kernel);
    const Map y = map(channels, x.side / stride);
    const double flops = 256.0 * bytes(weight) * y.side * y.side;
    task({}, {weight});
    task({x.tensor, weight}, {y.tensor}, flops);
    return {y, [this, x, weight, flops](int dy) {
              const int dw = tensor(2 * bytes(weight));
              task({x.tensor, dy}, {dw}, flops);
              task({dw}, {}).repeatable = false;
              if (x.channels == 4) return -1;  // the image
              const int dx = tensor(bytes(x.tensor));
              task({dy, weight}, {dx}, flops);
              return dx;
            }};
  }

  /// With a residual, the backward function leaves the residual's gradient in `residual_gradient_`.
  Layer convolution_and_norm(Map x, int64_t channels, int kernel, int stride, int residual = -1) {
    const Layer conv = convolution(x, channels, kernel, stride);
    const int raw = conv.output.tensor;
    const int statistics = tensor(8 * channels);
    const Map y = map(channels, conv.output.side);
    task({raw}, {statistics});
    task({statistics}, {}).repeatable = false;
    const int mask = residual < 0 ? -1 : tensor(bytes(raw) / 16);
    if (residual < 0) task({raw, statistics}, {y.tensor}).overwrites = {{0, 0}};
    if (residual >= 0) task({raw, statistics, residual}, {y.tensor, mask}).overwrites = {{0, 0}, {0, 2}};
    return {y, [this, conv, raw, statistics, mask](int dy) {
              const int sums = tensor(bytes(statistics));
              if (mask < 0) {
                task({dy, raw, statistics}, {sums});
              } else {
                residual_gradient_ = tensor(bytes(raw));
                std::vector<int> reads{dy, raw, statistics, mask};
                if (skipped_gradient_ >= 0) reads.push_back(skipped_gradient_);
                task(reads, {sums, residual_gradient_}).overwrites = {{1, 0}};
                dy = residual_gradient_;
              }
              task({sums}, {}).repeatable = false;
              const int dx = tensor(bytes(raw));
              task({dy, raw, statistics, sums}, {dx}).overwrites = {{0, 0}, {0, 1}};
              return conv.backward(dx);
            }};
  }

  Layer bottleneck(Map x, int64_t width, int stride) {
    const Layer a = convolution_and_norm(x, width, 1, 1);
    const Layer b = convolution_and_norm(a.output, width, 3, stride);
    const Layer shortcut =
        x.channels == 4 * width ? Layer{x, [](int dy) { return dy; }} : convolution_and_norm(x, 4 * width, 1, stride);
    const Layer c = convolution_and_norm(b.output, 4 * width, 1, 1, shortcut.output.tensor);
    return {c.output, [this, a, b, c, shortcut](int dy) {
              const int dx = a.backward(b.backward(c.backward(dy)));
              skipped_gradient_ = shortcut.backward(residual_gradient_);
              return dx;
            }};
  }

  void write_step(const std::array<int, 4>& blocks) {
    const Map image = map(4, 224);
    task({}, {image.tensor});
    const Layer stem = convolution_and_norm(image, 64, 7, 2);
    Map x = map(64, 56);
    const int winners = tensor(bytes(x.tensor) / 2);
    task({stem.output.tensor}, {x.tensor, winners});
    std::vector<Backward> tape;
    for (int stage = 0; stage < 4; ++stage) {
      for (int block = 0; block < blocks[stage]; ++block) {
        const Layer layer = bottleneck(x, 64 << stage, stage > 0 && block == 0 ? 2 : 1);
        x = layer.output;
        tape.push_back(layer.backward);
      }
    }
    int gradient = tensor(bytes(x.tensor));
    task({x.tensor}, {gradient}).repeatable = false;
    for (size_t i = tape.size(); i-- > 0;) gradient = tape[i](gradient);
    const int unpooled = tensor(bytes(stem.output.tensor));
    task({gradient, skipped_gradient_, winners}, {unpooled});
    stem.backward(unpooled);
  }

  Problem problem_;
  int residual_gradient_ = -1;
  int skipped_gradient_ = -1;
};

}  // namespace snug::search::testing
