#include "snug/ops/norm/centre.h"
#include "snug/ops/norm/channel_sweep.h"

namespace snug {
namespace {

using namespace cpu;

// A band of the rows that are centred.
class Source {
 public:
  Source(const Call& call, const Window& pixels, const std::optional<NormForm>& norm, const Patch& patch)
      : in_(call.inputs[0]),
        channels_(call.inputs[0].channels()),
        pixels_(pixels),
        patch_(patch),
        relu_(norm ? norm->relu : Activation()) {
    if (norm) affine_.emplace(call, patch, norm->epsilon);
  }

  const float* load(int64_t row) {
    const float* x = in_.load(pixels_.sampled_pixel(row) * channels_ + patch_.channel, patch_.channels);
    if (!affine_) return x;
    for (int64_t i = 0; i < patch_.channels; ++i) values_[i] = relu_(affine_->apply(i, x[i]));
    return values_.data();
  }

 private:
  Segment in_;
  int64_t channels_;
  Window pixels_;
  Patch patch_;
  Activation relu_;
  std::optional<AffineBand> affine_;
  Band values_;
};

}  // namespace

void Centre::run_cpu(const Call& call) const {
  const Tensor& centred = call.outputs[kCentred];
  const int64_t channels = centred.channels();
  const int64_t rows = real_rows(centred, call.inputs.back());
  auto* pivot = call.outputs[kPivot].as<float>();
  parallel_for(channels, kBand, [&](int64_t channel, int64_t count) {
    Source source(call, pixels_, norm_, {.channel = channel, .channels = count});
    std::array<double, kBand> sums{};
    for (int index = 0; index < kPivotRows; ++index) {
      const float* x = source.load(pivot_row(index, rows));
      for (int64_t i = 0; i < count; ++i) sums[i] += x[i];
    }
    for (int64_t i = 0; i < count; ++i) pivot[channel + i] = static_cast<float>(sums[i] / kPivotRows);
  });

  const PartialSums partial(call, centred);
  for_patches(centred, centred.rows(), [&](const Patch& patch) {
    Source source(call, pixels_, norm_, patch);
    Segment out(centred);
    double* sums = partial.cleared(patch, 0);
    for (int64_t row = patch.row; row < patch.end_row; ++row) {
      const int64_t first = row * channels + patch.channel;
      const float* x = source.load(row);
      float* y = out.target(first);
      for (int64_t i = 0; i < patch.channels; ++i) y[i] = row < rows ? x[i] - pivot[patch.channel + i] : 0;
      out.store(first, patch.channels);
      const float* stored = out.load(first, patch.channels);
      for (int64_t i = 0; i < patch.channels; ++i) sums[i] += stored[i];
    }
  });
  for (int64_t channel = 0; channel < channels; ++channel) {
    call.outputs[kMean].as<float>()[channel] =
        static_cast<float>(partial.total(channel, 0) / static_cast<double>(rows));
  }
}

}  // namespace snug
