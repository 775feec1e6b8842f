#pragma once

#include "snug/runtime/cuda/handles.h"

namespace snug::cuda {

/// Captures what `queue_work` puts on `stream` as one CUDA graph, and returns the function that launches it there.
std::function<void()> record_graph(cudaStream_t stream, const std::function<void()>& queue_work);

}  // namespace snug::cuda
