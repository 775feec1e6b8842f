#pragma once

#include "snug/ops/conv/convolution.h"

namespace snug::cuda {

/// One pass of a `depthwise` convolution. A gated one is a Gate's: the input's gradient, masked and summed by channel.
/// A measured one is a MeasuredConvolution's.
struct DepthwisePass {
  ConvShape shape;
  Convolution::Pass pass = Convolution::Pass::forward;
  DType dtype = DType::f32;
  bool gated = false;
  bool measured = false;

  bool transposed() const { return pass == Convolution::Pass::input_gradient; }
  bool sums() const { return gated || measured || pass == Convolution::Pass::weight_gradient; }
  /// Those that the threads divide among themselves.
  int64_t channels() const { return transposed() ? shape.input_channels : shape.output_channels; }
};

/// How the work is divided. The sizes are the most that a thread takes: shorter ones that divide more evenly are used.
struct DepthwiseTiling {
  int channels = 1;    // of a thread
  Size2 patch;         // its pixels
  Size2 chunk;         // the taps that it keeps in registers
  int rows_ahead = 4;  // how far its loads run ahead of its products
  int threads = 128;
  int blocks = 4;  // on a multiprocessor, which sets the limit on registers
  int waves = 1;   // the most blocks, as a multiple of those that run at once
};

DepthwiseTiling depthwise_tiling(const DepthwisePass& pass);

/// Kernels that are generated with the shape as constants. They serve any number of samples.
class DepthwiseKernel {
 public:
  explicit DepthwiseKernel(const DepthwisePass& pass) : DepthwiseKernel(pass, depthwise_tiling(pass)) {}
  DepthwiseKernel(const DepthwisePass& pass, const DepthwiseTiling& tiling);

  const std::string& source() const { return source_; }
  /// Returns the number of parts that it leaves in the workspace. Only a measured one's are still to be added up.
  int run(const Call& call, Context& context) const;

 private:
  bool sums_;
  bool measured_;
  std::string source_;
  int lanes_;
  int rows_;
  int blocks_;
  int64_t bands_;
  int64_t layers_;  // of blocks: the phases of a transposed pass, or the chunks of the weights' gradient
  int64_t parts_;   // the partial sums that a slice of the patches leaves for each total
  int64_t patches_;
};

}  // namespace snug::cuda
