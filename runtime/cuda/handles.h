#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "snug/runtime/exec/backend.h"

// The CUDA runtime's objects, owned.
namespace snug::cuda {

/// Throws an Error that says what failed.
void check(cudaError_t status, const char* what);

/// Owns a C library's handle, with the function that ends it.
template <typename Handle, typename Status = cudaError_t>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

using Stream = Owned<cudaStream_t>;
using Event = Owned<cudaEvent_t>;

Stream make_stream();
Event make_event(bool timing = false);
double seconds_between(const Event& start, const Event& end);

Allocation allocate_device(Bytes bytes);
Allocation allocate_pinned(Bytes bytes);

}  // namespace snug::cuda
