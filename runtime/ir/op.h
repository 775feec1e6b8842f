#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "snug/runtime/exec/call.h"
#include "snug/runtime/profile.h"

namespace snug {

class Backprop;
class TileReader;
struct Loop;
struct Node;
struct AxisPart;
struct TileRecipe;
namespace cuda {
class Context;
}

/// How a value relates to the samples of a batch.
enum class Samples : uint8_t {
  none,          // does not depend on them
  leading_axis,  // holds one independent part for each
  summed,        // is a sum over them, so the pieces' values add up to the batch's
};

/// Which of an op's inputs may be sums over samples, and its output still be one.
enum class Linearity : uint8_t { none, all_inputs, one_input };

struct Overwrite {
  int output = 0;
  int input = 0;
};

/// All that the planner knows about an op.
struct Traits {
  /// Outputs that may take an input's buffer, best first. Pairs whose sizes differ are passed over.
  std::vector<Overwrite> overwrites;
  /// Output i replaces the state that input i holds, so the op runs exactly once.
  bool writes_state = false;
  /// The output is the input's bytes under another shape, and nothing is launched.
  bool view = false;
  /// Set where the outputs do not simply inherit it from the inputs.
  std::optional<Samples> samples;
  Linearity linearity = Linearity::none;
  /// No gradient flows back through it.
  bool stops_gradient = false;
  /// Reads no more of its first input than it writes to its first output.
  bool picks = false;
  /// Each element of the output is one of the inputs' elements, perhaps in another type, or 0. Labels are followed
  /// through such ops.
  bool moves = false;
  /// It is its one input in another type.
  bool casts = false;
  /// It is the sum of its inputs.
  bool adds = false;
  /// Takes its inputs in whatever order they lie. Other ops get a copy in the standard order.
  bool any_order = false;
  /// Its gradient rule takes an FP32 gradient for a 16-bit output. Other rules get that narrowed.
  bool wide_gradient = false;
  /// Takes its sizes from its inputs, and gives each sample a result that follows from that sample's inputs alone.
  bool samples_apart = false;
  /// Its output is kept in the float type of its first input, whichever that is, and so is that input's gradient.
  bool any_float = false;
  /// 16 bits would hold its result if they held its inputs, even where the rules of precision make that FP32.
  bool fits_half = false;
  /// It has a kernel of its own, which runs unless its `loop` is fused with another.
  bool own_kernel = false;
  /// Takes its sizes from its inputs, and works along the contiguous axis alone, as layer norm does.
  bool rows_apart = false;
  /// Its operands are images, which strips may cut along their height or width.
  bool spatial = false;
};

/// How close an op's kernel comes to the device's limits.
struct Efficiency {
  double of_bandwidth = 0.9;
  double of_arithmetic = 1;  // of what a tuned matrix product reaches
  /// Why it has only a slow kernel, for the plan's report. Empty for any other.
  std::string slow;
};

using Types = std::span<const TensorType>;

class Op {
 public:
  virtual ~Op() = default;

  virtual std::string_view name() const = 0;
  /// The outputs' types. Throws InputError for inputs that do not fit; the graph adds the scope and the op's name.
  virtual std::vector<TensorType> infer(Types inputs) const = 0;
  virtual Traits traits() const { return {}; }
  /// The numbers in its arithmetic that the model chose. They must be the same at every size of micro-batch.
  virtual std::vector<double> numbers() const { return {}; }
  /// Adds the ops that make the inputs' gradients from the first output's.
  virtual void gradient(Backprop& step) const;

  /// Arithmetic that can outlast the op's memory traffic.
  virtual double flops() const { return 0; }
  virtual Efficiency efficiency(Types /*inputs*/, const DeviceProfile& /*device*/) const { return {}; }
  /// The scratch memory that the kernels may use. It never depends on the budget.
  virtual Bytes workspace(Types /*inputs*/, const DeviceProfile& /*device*/) const { return 0; }

  /// Why the device cannot run it at these sizes, or empty. The planner then splits the batch if it may.
  virtual std::string obstacle(const DeviceProfile& /*device*/) const { return {}; }

  /// How to make a part of the node's first output, or nothing if it cannot be cut along that axis. By default it
  /// follows from the traits.
  virtual std::optional<TileRecipe> tile(const Node& node, const AxisPart& part) const;
  /// For an op that can take that input a tile at a time along `axis`, although its results are not cut. Otherwise
  /// null.
  virtual std::shared_ptr<TileReader> tile_reader(const Node& node, int input, int axis) const;
  /// What it computes, if a scalar expression can say so. The fuser joins such ops.
  virtual std::shared_ptr<const Loop> loop(Types /*inputs*/) const { return nullptr; }
  /// The CUDA source that `run_cuda` may compile, so that a plan's kernels can all be compiled at once.
  virtual std::vector<std::string> cuda_sources(const Call& /*call*/, cuda::Context& /*context*/) const { return {}; }

  virtual void run_cpu(const Call& call) const = 0;
  /// Queues the work on the context's stream.
  virtual void run_cuda(const Call& call, cuda::Context& context) const;
};

}  // namespace snug

/// Declares an op's kernels, which NAME_cpu.cpp and NAME.cu beside it define. A build without CUDA has only the first.
#ifdef SNUG_WITH_CUDA
#define SNUG_KERNELS                             \
  void run_cpu(const Call& call) const override; \
  void run_cuda(const Call& call, cuda::Context& context) const override
#else
#define SNUG_KERNELS void run_cpu(const Call& call) const override
#endif
