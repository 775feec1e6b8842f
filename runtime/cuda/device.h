#pragma once

#include "snug/runtime/device_impl.h"

namespace snug::cuda {

/// The GPUs that this process may see. If there are none, `why_none` says why.
int count_gpus(std::string& why_none);

std::shared_ptr<DeviceImpl> open_gpu(int index, const DeviceOptions& options);

}  // namespace snug::cuda
