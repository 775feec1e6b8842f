#pragma once

#include <cuda_runtime_api.h>

#include <new>

namespace snug::cuda {

/// Makes a card current on this thread for a while. The application's own CUDA calls then go where they went before.
class OnCard {
 public:
  explicit OnCard(int index);
  /// For destructors.
  OnCard(int index, std::nothrow_t /*unused*/);
  OnCard(const OnCard&) = delete;
  OnCard& operator=(const OnCard&) = delete;
  ~OnCard();

  explicit operator bool() const { return status_ == cudaSuccess; }

 private:
  void* previous_ = nullptr;  // the driver's context
  cudaError_t status_;
};

}  // namespace snug::cuda
