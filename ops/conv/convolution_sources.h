#pragma once

#include "snug/ops/conv/convolution.h"
#include "snug/ops/conv/slim/launches.h"
#include "snug/runtime/cuda/context.h"

// The rival kernels for a convolution's pass.
namespace snug::cuda {

/// What the choice among them is remembered under.
std::string tuning_key(std::string_view op, DType dtype, const ConvShape& shape);

/// cuDNN's graph API: the engines that its heuristics favour, or with `fallback` the slow ones that take any shape.
std::unique_ptr<KernelSource> cudnn_convolutions(Context& context, const Convolution& op, DType dtype, bool fallback);

/// cuDNN's engines for one `bundle()`, whose channels lie among those of all the groups.
std::unique_ptr<KernelSource> cudnn_bundle(Context& context, const Convolution& op, DType dtype);
/// Those engines, run for each bundle.
std::unique_ptr<KernelSource> bundled_convolutions(Context& context, const Convolution& op, DType dtype);

/// The tensor-core kernels of slim/, if they take it.
std::unique_ptr<KernelSource> slim_convolution(Context& context, const Convolution& op, DType dtype);
/// One of them. It is made once for a tuning, which would otherwise time the making too.
class SlimKernel {
 public:
  explicit SlimKernel(const mma::slim::Spec& spec) : spec_(spec), source_(mma::slim::source_of(spec)) {}

  /// The sums of the filters' gradient, or of gated channels, go to the call's first output. Returns the number of
  /// parts that it leaves in the workspace.
  int run(const Call& call, Context& context, const mma::slim::EndingData& ending = {}) const;

 private:
  mma::slim::Spec spec_;
  std::string source_;
};

/// A plain kernel that needs no workspace, for when the libraries offer nothing.
std::unique_ptr<KernelSource> direct_convolution(Context& context, const Convolution& op);

}  // namespace snug::cuda
