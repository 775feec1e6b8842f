#pragma once

#include "snug/runtime/cuda/handles.h"

namespace snug::cuda {

/// Uploads from pinned memory on a stream of its own, beside the work on `queue`.
std::unique_ptr<Inbox> make_inbox(cudaStream_t queue, std::span<std::byte> target);

std::unique_ptr<Outbox> make_outbox(cudaStream_t queue, std::span<const std::byte> source);

}  // namespace snug::cuda
