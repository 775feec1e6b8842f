#pragma once

#include "snug/runtime/device_impl.h"

namespace snug::cpu {

std::shared_ptr<DeviceImpl> open_cpu();

}  // namespace snug::cpu
