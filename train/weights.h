#pragma once

#include "snug/train/safetensors.h"
#include "snug/train/slot_io.h"

namespace snug {

/// Parameters and running statistics: PyTorch's state dict.
std::vector<const Slot*> weight_slots(const StepPlan& plan);

/// Throws an InputError that lists what is missing, unexpected or of another shape.
void check_weights(const SafetensorsFile& file, const StepPlan& plan);

void read_weights(const SafetensorsFile& file, const StepPlan& plan, const SlotIo& io);
void write_weights(const std::filesystem::path& path, const StepPlan& plan, const SlotIo& io);

}  // namespace snug
