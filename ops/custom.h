#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "snug/runtime/ir/value.h"

// Ops of your own. `check_op` tests one against all that it declares here.
namespace snug {

/// A tensor on the device that runs the kernel.
struct KernelTensor {
  Shape shape;
  /// In elements. Tensors are dense, channels-last at rank 4 and otherwise row-major.
  Shape strides;
  DType dtype = DType::f32;  // labels are i32
  void* data = nullptr;

  int64_t elements() const { return element_count(shape); }
  template <typename T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

/// All the memory that a kernel may touch. The output and the workspace start with arbitrary bytes.
struct KernelCall {
  std::vector<KernelTensor> inputs;
  KernelTensor output;
  void* workspace = nullptr;
  /// On the device: how many of the samples are real. A kernel that combines samples must pass over the rest. Null for
  /// an independent op, which treats the padding as samples.
  const int64_t* samples = nullptr;
  /// The cudaStream_t to queue work on; null on the CPU.
  void* stream = nullptr;
};

/// What an op does with inputs whose leading axis holds the batch's samples.
enum class SampleUse : uint8_t {
  mixed,        // the output has that axis, and a sample's part of it may depend on the others
  independent,  // a sample's part of the output depends on no other sample, so the batch may be split
  reduced,      // the output has no such axis, as a weight's gradient has none
};

/// An op with one output, which must be a pure function of its inputs: the planner may run it any number of times.
struct CustomOp {
  using Kernel = std::function<void(const KernelCall&)>;

  std::string name;
  /// The output's shape from the inputs'. It may throw InputError. Unset, the output has the first input's shape.
  std::function<Shape(const std::vector<Shape>&)> shape;
  Kernel cpu;
  /// It may be recorded into a CUDA graph once, so it must only queue work: no allocation, and no waiting.
  Kernel cuda;
  /// The gradient of each input, written with any ops from that of the output. An empty Value stands for none.
  std::function<std::vector<Value>(const std::vector<Value>& inputs, Value output, Value gradient)> gradient;
  SampleUse samples = SampleUse::mixed;
  /// The inputs whose memory the output may take.
  std::vector<int> in_place;
  /// Whether the kernels also take FP16, and BF16. The float inputs and the output always share one type.
  bool fp16 = false;
  bool bf16 = false;
  /// The bytes of scratch memory for inputs of these shapes.
  std::function<Bytes(const std::vector<Shape>&)> workspace;
  /// The axes along which an independent op may run in tiles, each with how many places of the input to either side
  /// an output depends on. The first input's extent must be the output's, a multiple of it or a whole fraction. Other
  /// inputs that hold samples are cut as the first is.
  std::map<int, int64_t> reach;

  /// Adds the op to the model.
  Value operator()(const std::vector<Value>& inputs) const;
};

}  // namespace snug
