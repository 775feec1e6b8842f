#include "snug/ops/cuda/cudnn.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "snug/runtime/fail.h"

namespace snug::cuda {
namespace {

constexpr int64_t kMostEntries = 64;  // of engines, knobs or notes

std::vector<cudnnBackendDescriptor_t> raws_of(const std::vector<Descriptor>& parts) {
  std::vector<cudnnBackendDescriptor_t> raws(parts.size());
  std::transform(parts.begin(), parts.end(), raws.begin(), [](const Descriptor& part) { return part.raw(); });
  return raws;
}

bool is_exact(const Descriptor& engine, DType dtype) {
  for (const auto note : engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                 CUDNN_TYPE_NUMERICAL_NOTE, kMostEntries)) {
    const bool narrows_fp32 = dtype == DType::f32 && note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    if (narrows_fp32 || note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
        note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS || note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
        note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD) {
      return false;
    }
  }
  return true;
}

bool compiles_itself(const Descriptor& engine) {
  const auto habits =
      engine.get<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, kMostEntries);
  return std::count(habits.begin(), habits.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

void execute(cudnnHandle_t handle, const Descriptor& plan, const Call& call) {
  std::vector<int64_t> ids;
  std::vector<void*> addresses;
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    for (const Tensor& tensor : *tensors) {
      ids.push_back(std::ssize(ids));
      addresses.push_back(tensor.data);
    }
  }
  Descriptor memory(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  memory.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, std::vector<void*>{call.workspace.data()})
      .finalize();
  check(cudnnBackendExecute(handle, plan.raw(), memory.raw()), "launch a kernel");
}

// A kernel's name is "cudnn", the engine's number, and each knob's number and value.
class Engines final : public KernelSource {
 public:
  Engines(Context& context, std::function<std::vector<Descriptor>()> operations, DType dtype, bool fallback)
      : context_(context), operations_(std::move(operations)), dtype_(dtype), fallback_(fallback) {}

  bool last_resort() const override { return fallback_; }
  bool from_library() const override { return true; }

  std::vector<std::string> candidates() override {
    if (!graph()) return {};
    Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set_parts(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {*graph_})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE,
             std::vector{fallback_ ? CUDNN_HEUR_MODE_FALLBACK : CUDNN_HEUR_MODE_A});
    if (!heuristics.try_finalize()) return {};
    std::vector<std::string> names;
    for (const Descriptor& config :
         heuristics.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostEntries)) {
      const Descriptor engine = config.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      std::string name =
          fmt::format("cudnn {}", engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64).at(0));
      for (const Descriptor& knob :
           config.get_parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostEntries)) {
        name += fmt::format(" {} {}", knob.get<int>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE).at(0),
                            knob.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64).at(0));
      }
      names.push_back(std::move(name));
    }
    return names;
  }

  Kernel build(const std::string& name, Bytes workspace) override {
    if (!name.starts_with("cudnn ") || !graph()) return {};
    try {
      const Descriptor plan = make_plan(name);
      const auto needed = plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64).at(0);
      if (needed > workspace) return {};
      return [handle = handle(), plan](const Call& call) { execute(handle, plan, call); };
    } catch (const Error&) {
      return {};
    }
  }

 private:
  cudnnHandle_t handle() const { return context_.library<Cudnn>().handle(); }

  // Null if cuDNN does not support it.
  const Descriptor* graph() {
    if (!graph_) {
      graph_.emplace(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_())
          .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle()});
      supported_ = graph_->try_finalize();
    }
    return supported_ ? &*graph_ : nullptr;
  }

  Descriptor make_plan(const std::string& name) const {
    std::istringstream numbers(name.substr(name.find(' ')));
    int64_t index = -1;
    numbers >> index;
    Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    engine.set_parts(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, {*graph_})
        .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {index})
        .finalize();
    if (!is_exact(engine, dtype_)) fail("the engine is not deterministic and exact");
    // Compiling would cost about a second for each candidate, and again at every start.
    if (compiles_itself(engine)) fail("the engine would have to be compiled");

    std::vector<Descriptor> knobs;
    int knob = 0;
    for (int64_t value = 0; numbers >> knob >> value;) {
      knobs.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, std::vector{knob})
          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, {value})
          .finalize();
    }
    Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    config.set_parts(CUDNN_ATTR_ENGINECFG_ENGINE, {engine});
    if (!knobs.empty()) config.set_parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
    return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
        .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle()})
        .set_parts(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {config.finalize()})
        .finalize();
  }

  Context& context_;
  std::function<std::vector<Descriptor>()> operations_;
  DType dtype_;
  bool fallback_;
  std::optional<Descriptor> graph_;
  bool supported_ = false;
};

}  // namespace

void check(cudnnStatus_t status, const char* what) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  cudnnGetLastErrorString(reason.data(), reason.size() - 1);
  fail("cuDNN failed to {}: {}{}{}", what, cudnnGetErrorString(status), reason[0] ? ": " : "", reason.data());
}

Cudnn::Cudnn(Context& context) {
  cudnnHandle_t handle = nullptr;
  check(cudnnCreate(&handle), "start");
  handle_.reset(handle);
  check(cudnnSetStream(handle, context.stream()), "take the stream");
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t raw = nullptr;
  check(cudnnBackendCreateDescriptor(type, &raw), "make a descriptor");
  raw_.reset(raw, cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set_parts(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts) {
  parts_.insert(parts_.end(), parts.begin(), parts.end());
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws_of(parts));
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(raw_.get()), "accept a descriptor");
  return *this;
}

std::vector<Descriptor> Descriptor::get_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                              int64_t most) const {
  std::vector<Descriptor> parts;
  while (std::ssize(parts) < most) parts.emplace_back(type);
  int64_t count = 0;
  check(cudnnBackendGetAttribute(raw_.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count, raws_of(parts).data()),
        "read an attribute");
  parts.erase(parts.begin() + std::min(count, most), parts.end());
  return parts;
}

cudnnDataType_t cudnn_type(DType dtype) {
  return dtype == DType::f16 ? CUDNN_DATA_HALF : dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

Descriptor describe_tensor(int64_t id, const Shape& shape, int64_t pitch, DType dtype) {
  Shape strides(shape.size(), 1);
  strides[0] = pitch;
  for (size_t axis = shape.size() - 1; axis > 1; --axis) {
    strides[axis] = strides[0];
    strides[0] *= shape[axis];
  }
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{cudnn_type(dtype)})
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {pitch == shape[1] ? 32 : 16})
      .finalize();
}

std::unique_ptr<KernelSource> cudnn_engines(Context& context, std::function<std::vector<Descriptor>()> operations,
                                            DType dtype, bool fallback) {
  return std::make_unique<Engines>(context, std::move(operations), dtype, fallback);
}

}  // namespace snug::cuda
