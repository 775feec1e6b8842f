#pragma once

#include "snug/runtime/cuda/card.h"
#include "snug/runtime/cuda/handles.h"
#include "snug/runtime/ranks/communicator.h"

namespace snug::cuda {

/// Over NCCL, on a stream that runs beside `queue`. `sharers` are the ranks on this card.
std::unique_ptr<Communicator> make_communicator(Peers& peers, const Card& card, int sharers, cudaStream_t queue);

}  // namespace snug::cuda
