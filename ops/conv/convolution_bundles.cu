#include "snug/ops/conv/convolution_sources.h"
#include "snug/ops/cuda/kernel.cuh"

namespace snug::cuda {
namespace {

using Pass = Convolution::Pass;

// Copies each filter into its group's place among a bundle's input channels, with zeros around it, or back.
template <typename T>
struct BundledFilters {
  T* bundled;
  T* filters;
  int64_t group_inputs;
  int64_t group_size;  // the taps of all of a group's filters
  int64_t groups;      // of a bundle
  bool back;

  __device__ void operator()(int64_t index) const {
    const int64_t tap = index / (groups * group_inputs);
    const int64_t channel = index % (groups * group_inputs) - tap / group_size % groups * group_inputs;
    const bool own = channel >= 0 && channel < group_inputs;
    if (!back) bundled[index] = own ? filters[tap * group_inputs + channel] : T(0.0F);
    if (back && own) filters[tap * group_inputs + channel] = bundled[index];
  }
};

// Runs `dense` on each bundle. The bundled filters take the front of the workspace.
struct BundledKernel {
  Context& context;
  ConvShape shape;
  Pass pass;
  Kernel dense;

  void operator()(const Call& call) const {
    const int64_t groups = shape.bundled_groups();
    const Tensor& filters = pass == Pass::weight_gradient ? call.outputs[0] : call.inputs[1];
    Tensor bundled = filters;
    Call part = call;
    if (groups > 1) {
      bundled.data = call.workspace.data();
      part.workspace = call.workspace.subspan(bundled_filter_bytes(shape, filters.dtype));
      if (pass != Pass::weight_gradient) copy(bundled, filters, false);
    }
    Tensor& x = pass == Pass::forward          ? part.inputs[0]
                : pass == Pass::input_gradient ? part.outputs[0]
                                               : part.inputs[1];
    Tensor& y = pass == Pass::forward ? part.outputs[0] : part.inputs[0];
    Tensor& w = pass == Pass::weight_gradient ? part.outputs[0] : part.inputs[1];
    w = bundled;
    const Bytes step = groups * size_of(filters.dtype);
    for (int64_t first = 0; first < shape.groups; first += groups) {
      dense(part);
      x.data += step * shape.group_inputs();
      y.data += step * shape.group_outputs();
      w.data += step * shape.group_outputs() * shape.patch() * groups;
    }
    if (groups > 1 && pass == Pass::weight_gradient) copy(bundled, filters, true);
  }

  void copy(const Tensor& bundled, const Tensor& filters, bool back) const {
    const int64_t groups = shape.bundled_groups();
    with_float(filters.dtype, [&]<typename T>(Tag<T>) {
      for_each_index(context, filters.elements() * groups,
                     BundledFilters<T>{bundled.as<T>(), filters.as<T>(), shape.group_inputs(),
                                       shape.group_outputs() * shape.filter_taps(), groups, back});
    });
  }
};

class BundledSource final : public KernelSource {
 public:
  BundledSource(Context& context, const Convolution& op, DType dtype)
      : context_(context), op_(op), dtype_(dtype), dense_(cudnn_bundle(context, op, dtype)) {}

  bool from_library() const override { return true; }
  std::vector<std::string> candidates() override {
    std::vector<std::string> names = dense_->candidates();
    for (std::string& name : names) name.insert(0, prefix_);
    return names;
  }
  Kernel build(const std::string& name, Bytes workspace) override {
    if (!name.starts_with(prefix_)) return {};
    Kernel dense = dense_->build(name.substr(prefix_.size()), workspace - bundled_filter_bytes(op_.shape, dtype_));
    return dense ? BundledKernel{context_, op_.shape, op_.pass, std::move(dense)} : Kernel();
  }

 private:
  Context& context_;
  const Convolution& op_;
  DType dtype_;
  std::unique_ptr<KernelSource> dense_;
  std::string prefix_ = "bundles of " + std::to_string(op_.shape.bundled_groups()) + " ";
};

}  // namespace

std::unique_ptr<KernelSource> bundled_convolutions(Context& context, const Convolution& op, DType dtype) {
  return std::make_unique<BundledSource>(context, op, dtype);
}

}  // namespace snug::cuda
