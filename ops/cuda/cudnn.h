#pragma once

#include <cudnn.h>

#include <algorithm>
#include <optional>
#include <span>

#include "snug/runtime/cuda/context.h"

// cuDNN's graph API, by its C interface.
namespace snug::cuda {

void check(cudnnStatus_t status, const char* what);

/// The context's handle, as `context.library<Cudnn>()`.
class Cudnn {
 public:
  explicit Cudnn(Context& context);
  cudnnHandle_t handle() const { return handle_.get(); }

 private:
  Owned<cudnnHandle_t, cudnnStatus_t> handle_{nullptr, cudnnDestroy};
};

/// One of the API's objects. It keeps alive the descriptors that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    check(cudnnBackendSetAttribute(raw_.get(), name, type, std::ssize(values), values.data()), "describe an op");
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& numbers) {
    return set(name, CUDNN_TYPE_INT64, numbers);
  }
  Descriptor& set_parts(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);

  /// False if cuDNN does not support what is described.
  bool try_finalize() const { return cudnnBackendFinalize(raw_.get()) == CUDNN_STATUS_SUCCESS; }
  Descriptor& finalize();

  template <typename T>
  std::vector<T> get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most = 1) const {
    std::vector<T> values(most);
    int64_t count = 0;
    check(cudnnBackendGetAttribute(raw_.get(), name, type, most, &count, values.data()), "read an attribute");
    values.resize(std::min(count, most));
    return values;
  }
  std::vector<Descriptor> get_parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                    int64_t most) const;

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

cudnnDataType_t cudnn_type(DType dtype);

/// A channels-last tensor of shape [N,C,H,W] or [N,C,D,H,W], with `pitch` elements from one pixel to the next.
Descriptor describe_tensor(int64_t id, const Shape& shape, int64_t pitch, DType dtype);

/// The deterministic, full-precision engines for a graph whose tensors' ids number the call's inputs and then its
/// outputs.
std::unique_ptr<KernelSource> cudnn_engines(Context& context, std::function<std::vector<Descriptor>()> operations,
                                            DType dtype, bool fallback);

}  // namespace snug::cuda
