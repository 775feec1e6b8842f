#pragma once

#include "snug/runtime/cuda/handles.h"

namespace snug::cuda {

/// Captures what `run` queues for each call as one CUDA graph, and returns the function that launches it on `stream`.
std::function<void()> record_graph(cudaStream_t stream, std::span<const Call> calls,
                                   const std::function<void(const Call&)>& run);

}  // namespace snug::cuda
