#pragma once

#include "snug/planner/plan_impl.h"
#include "snug/train/files/slot_files.h"

// LoRA's files, as PEFT writes and reads them.
namespace snug {

inline constexpr const char* kPeftScope = "base_model.model.";
inline constexpr const char* kAdapterConfig = "adapter_config.json";

bool has_adapters(const StepPlan& plan);
/// Whether it is an adapters' file, or the state of a run that trains some.
bool holds_adapters(const SafetensorsFile& file);

/// The adapters and the head that is trained with them. Throws an InputError that lists what does not fit.
NamedSlots match_adapters(const SafetensorsFile& file, const StepPlan& plan);

/// What a file or folder of adapters says of them.
struct SavedAdapters {
  Lora lora;
  std::string base;  // a path or a hub's name, if it is known
  bool base_in_nf4 = false;
};
/// Throws InputError for a variant of LoRA with other mathematics.
SavedAdapters read_adapters(const std::filesystem::path& path);
/// The text of PEFT's adapter_config.json.
std::string adapter_config(const PlanImpl& plan, const std::string& base, bool is_decoder);

/// Of the first values of the base, as `given` by the file or as the seed makes them. A state has no copy of the base,
/// and by this it knows the right one.
uint32_t checksum_of_base(const StepPlan& plan, const std::optional<SafetensorsFile>& file, const NamedSlots& given,
                          uint64_t seed);

/// Throws InputError if `base` is the file that the adapters were trained on, and now has another checksum. Any other
/// file is the user's own choice.
void check_base(const std::filesystem::path& adapter, const std::filesystem::path& base, uint32_t checksum);

/// For `Trainer::save_merged`. It holds one layer's adapter at a time.
void write_merged(const std::filesystem::path& path, const PlanImpl& plan, const std::filesystem::path& adapter,
                  const Metadata& metadata, const SlotIo& io);

}  // namespace snug
