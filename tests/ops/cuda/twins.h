#pragma once

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cuda/handles.h"
#include "snug/runtime/ir/state.h"
#include "tests/support/fixtures.h"

namespace snug::testing {

/// Random values, on the host and on the device.
struct Twins {
  TensorType type;
  std::vector<std::byte> host;
  Allocation device;

  Twins(const TensorType& type, uint64_t key, float mean = 0)
      : type(type), host(type.bytes()), device(cuda::allocate_device(type.bytes())) {
    std::vector<float> floats = normal_values(type.elements(), key);
    for (float& value : floats) value += mean;
    cpu::convert(floats.data(), DType::f32, host.data(), type.dtype, type.elements());
    upload();
  }
  static Twins of(const PieceInfo& piece) {
    Twins twins({{sizeof(piece) / sizeof(float)}}, 0);
    *twins.on_cpu().as<PieceInfo>() = piece;
    twins.upload();
    return twins;
  }
  void upload() const {
    cuda::check(cudaMemcpy(device.get(), host.data(), host.size(), cudaMemcpyDefault), "copy");
    cuda::check(cudaDeviceSynchronize(), "copy");
  }
  Tensor on_cpu() { return {type, host.data()}; }
  Tensor on_gpu() const { return {type, device.get()}; }
  std::vector<float> values() const {
    std::vector<float> floats(type.elements());
    cpu::convert(host.data(), type.dtype, floats.data(), DType::f32, type.elements());
    return floats;
  }
  std::vector<float> fetch() {
    cuda::check(cudaDeviceSynchronize(), "run");
    cuda::check(cudaMemcpy(host.data(), device.get(), host.size(), cudaMemcpyDefault), "copy");
    return values();
  }
};

}  // namespace snug::testing
