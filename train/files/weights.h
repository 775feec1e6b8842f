#pragma once

#include "snug/train/files/slot_files.h"
#include "snug/train/files/spelling.h"
#include "snug/train/loop/trainer.h"

namespace snug {

using Prefixes = decltype(TrainerOptions::prefixes);

/// Parameters and running statistics: PyTorch's state dict.
NamedSlots all_weight_slots(const StepPlan& plan);
/// Those that training's files hold, which is all but the base under adapters. `prefix` goes before each name.
NamedSlots weight_slots(const StepPlan& plan, const std::string& prefix = "");
/// What goes before their names in a weights file: under adapters, the scope in which PEFT wraps a model.
std::string weights_prefix(const StepPlan& plan);

/// As a weights file holds them, which has a tied weight under each of its names.
NamedSlots under_every_name(const StepPlan& plan, NamedSlots slots);

/// By their exact names. Passes over what else a state file holds.
Mismatch compare_weights(const SafetensorsFile& file, const StepPlan& plan);

/// These throw an InputError that lists what is missing, unexpected or of another shape.
NamedSlots match_all_weights(const SafetensorsFile& file, const StepPlan& plan, const Prefixes& prefixes = {});
/// Those that the file gives, as `options` allows.
NamedSlots match_weights(const SafetensorsFile& file, const StepPlan& plan, const TrainerOptions& options);
/// The file's tensors that those leave out.
std::vector<std::string> unused_weights(const SafetensorsFile& file, const StepPlan& plan,
                                        const TrainerOptions& options);

/// How many outputs the file's tensors give the model's head, the layer with its last parameter. 0 if it has none.
int64_t classes_in_weights(const std::filesystem::path& path, const Model& model, const Prefixes& prefixes = {});
/// Whether the file has the first parameter that these prefixes ask of it.
bool holds_backbone(const std::filesystem::path& path, const Model& model, const Prefixes& prefixes);

Metadata to_metadata(const WeightsInfo& info);

}  // namespace snug
