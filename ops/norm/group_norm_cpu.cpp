#include <cmath>

#include "snug/ops/cpu/segment.h"
#include "snug/ops/norm/group_norm.h"

namespace snug {
namespace {

using cpu::Segment;

// One group of one sample, which is one task.
struct Group {
  int64_t number;  // among all samples' groups
  int64_t first_channel;
  int64_t width;
  int64_t first_element;
  int64_t pixels;
  int64_t channels;

  double elements() const { return static_cast<double>(pixels * width); }

  // Calls `work(first element, first channel, count)` for each run of the group's channels.
  template <typename Work>
  void for_runs(const Work& work) const {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      cpu::for_segments(first_channel, width, [&](int64_t channel, int64_t count) {
        work(first_element + pixel * channels + channel, channel, count);
      });
    }
  }
};

template <typename Work>
void for_groups(const Tensor& x, int64_t groups, const Work& work) {
  const int64_t pixels = x.rows() / x.shape[0];
  const int64_t width = x.channels() / groups;
  // Neighbours share cache lines, so a task takes at least a line's worth of channels.
  cpu::parallel_for(x.shape[0] * groups, 1 + 31 / width, [&](int64_t first, int64_t count) {
    for (int64_t number = first; number < first + count; ++number) {
      work(
          Group{number, number % groups * width, width, number / groups * pixels * x.channels(), pixels, x.channels()});
    }
  });
}

}  // namespace

void GroupNorm::run_cpu(const Call& call) const {
  const float* gamma = call.inputs[1].as<float>();
  const float* beta = call.inputs[2].as<float>();
  for_groups(call.inputs[0], groups_, [&](const Group& group) {
    Segment in(call.inputs[0]);
    const double pivot = *in.load(group.first_element + group.first_channel, 1);
    double sum = 0;
    double squares = 0;
    group.for_runs([&](int64_t first, int64_t /*channel*/, int64_t count) {
      const float* x = in.load(first, count);
#pragma omp simd reduction(+ : sum, squares)
      for (int64_t i = 0; i < count; ++i) {
        sum += x[i] - pivot;
        squares += (x[i] - pivot) * (x[i] - pivot);
      }
    });
    const GroupMoments moments = GroupMoments::of(pivot, sum / group.elements(), squares / group.elements(), epsilon_);
    call.outputs[1].as<GroupMoments>()[group.number] = moments;

    Segment out(call.outputs[0]);
    group.for_runs([&](int64_t first, int64_t channel, int64_t count) {
      const float* x = in.load(first, count);
      float* y = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        y[i] = moments.normalise(x[i]) * gamma[channel + i] + beta[channel + i];
      }
      out.store(first, count);
    });
  });
}

void GroupNormGradient::run_cpu(const Call& call) const {
  const float* gamma = call.inputs[kGamma].as<float>();
  for_groups(call.inputs[kX], call.inputs[kMoments].shape[1], [&](const Group& group) {
    const GroupMoments moments = call.inputs[kMoments].as<GroupMoments>()[group.number];
    Segment in(call.inputs[kX]);
    Segment incoming(call.inputs[kDy]);
    double products = 0;
    double gradients = 0;
    cpu::for_segments(0, group.width, [&](int64_t offset, int64_t count) {
      const int64_t channel = group.first_channel + offset;
      std::array<double, Segment::kLength> dgamma;
      std::array<double, Segment::kLength> dbeta;
      std::fill_n(dgamma.begin(), count, 0);
      std::fill_n(dbeta.begin(), count, 0);
      for (int64_t pixel = 0; pixel < group.pixels; ++pixel) {
        const int64_t first = group.first_element + pixel * group.channels + channel;
        const float* x = in.load(first, count);
        const float* dy = incoming.load(first, count);
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) {
          dgamma[i] += dy[i] * (x[i] - moments.mean) * moments.inverse_deviation;
          dbeta[i] += dy[i];
        }
      }
      for (int64_t i = 0, at = group.number * group.width + offset; i < count; ++i, ++at) {
        call.outputs[1].as<float>()[at] = static_cast<float>(dgamma[i]);
        call.outputs[2].as<float>()[at] = static_cast<float>(dbeta[i]);
        products += gamma[channel + i] * dgamma[i];
        gradients += gamma[channel + i] * dbeta[i];
      }
    });
    const auto correction = GroupCorrection::of(moments, static_cast<float>(products / group.elements()),
                                                static_cast<float>(gradients / group.elements()));

    Segment out(call.outputs[0]);
    group.for_runs([&](int64_t first, int64_t channel, int64_t count) {
      const float* x = in.load(first, count);
      const float* dy = incoming.load(first, count);
      float* dx = out.target(first);
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
        dx[i] = correction.apply(moments, x[i], dy[i] * gamma[channel + i]);
      }
      out.store(first, count);
    });
  });
}

}  // namespace snug
