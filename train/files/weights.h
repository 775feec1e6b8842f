#pragma once

#include "snug/train/files/slot_files.h"
#include "snug/train/loop/trainer.h"

namespace snug {

/// Starts the names of a state file's tensors that are no weights, so that the file serves as weights too.
inline constexpr std::string_view kStatePrefix = "snug/";

/// Parameters and running statistics: PyTorch's state dict.
NamedSlots weight_slots(const StepPlan& plan);

/// Passes over what else a state file holds.
Mismatch compare_weights(const SafetensorsFile& file, const StepPlan& plan);

/// These throw an InputError that lists what is missing, unexpected or of another shape.
NamedSlots match_all_weights(const SafetensorsFile& file, const StepPlan& plan);
/// Those that the file gives, as `options` allows.
NamedSlots match_weights(const SafetensorsFile& file, const StepPlan& plan, const TrainerOptions& options);
/// The file's tensors that those leave out.
std::vector<std::string> unused_weights(const SafetensorsFile& file, const StepPlan& plan,
                                        const TrainerOptions& options);

/// How many outputs the file's tensors give the model's head, the layer with its last parameter. 0 if it has none.
int64_t classes_in_weights(const std::filesystem::path& path, const Model& model);

Metadata to_metadata(const WeightsInfo& info);

}  // namespace snug
