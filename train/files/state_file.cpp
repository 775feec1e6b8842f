#include "snug/train/files/state_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/ops/optimizer/update.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/data/class_names.h"
#include "snug/train/files/json_input.h"

namespace snug {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 2;
constexpr const char* kKey = "snug state";
constexpr const char* kHistoryKey = "snug history";

NamedSlots state_slots(const StepPlan& plan) {
  if (!plan.find(Role::control, kUpdates)) reject("this plan only evaluates, so it has no training state");
  NamedSlots slots = weight_slots(plan);
  const auto add = [&](const Slot* slot) { slots.emplace_back(std::string(kStatePrefix) + slot->name, slot); };
  for (const Slot* slot : plan.slots_of(Role::optimizer)) add(slot);
  for (const char* name : {kUpdates, kGoodSteps, kLossScale}) add(plan.find(Role::control, name));
  return slots;
}

void check_same_model(const SafetensorsFile& file, const WeightsInfo& saved, const WeightsInfo& ours) {
  const auto compare = [&](const char* what, const std::string& then, const std::string& now) {
    if (!then.empty() && !now.empty() && then != now)
      refuse_to_resume(file.name(), fmt::format("its {} is {}, not {}", what, then, now));
  };
  const auto spell = [](const WeightsInfo& info) {
    std::string text;
    for (const Size2 size : info.sizes()) text += fmt::format(",{}x{}", size.height, size.width);
    return info.size == Size2() ? "" : text.substr(1);
  };
  // A folder or file may have moved, and then its tensors tell whether it is the same model.
  std::error_code ignored;
  const bool has_moved =
      saved.model.starts_with('/') && ours.model.starts_with('/') && !std::filesystem::exists(saved.model, ignored);
  if (!has_moved) compare("model", saved.model, ours.model);
  if (saved.lora_alpha > 0 && ours.lora_alpha > 0) {
    compare("LoRA alpha", fmt::to_string(saved.lora_alpha), fmt::to_string(ours.lora_alpha));
    if (saved.base_checksum != ours.base_checksum)
      refuse_to_resume(file.name(), fmt::format("its adapters lie on other weights{}",
                                                saved.base.empty() ? "" : ", which were in '" + saved.base + "'"));
  }
  compare("input size", spell(saved), spell(ours));
  for (size_t i = 0; i < std::min(saved.class_names.size(), ours.class_names.size()); ++i)
    compare(fmt::format("class {}", i).c_str(), normal_name(saved.class_names[i]), normal_name(ours.class_names[i]));
  if (!saved.split || !ours.split) return;  // the data of one of them is unknown
  const auto resizing = [](const WeightsInfo& info) {
    return info.raw_inputs ? "none" : std::array{"crop", "whole", "pad"}.at(static_cast<size_t>(info.resize));
  };
  const auto holding_out = [](const ValSplit& split) {
    return split.share > 0 ? fmt::format("{} by the seed {}", split.share, split.seed) : "none";
  };
  const auto scaling = [](const WeightsInfo& info) {
    return fmt::format("mean {} and std {}", fmt::join(info.normalization.mean, ","),
                       fmt::join(info.normalization.deviation, ","));
  };
  compare("normalisation", scaling(saved), scaling(ours));
  compare("way to resize", resizing(saved), resizing(ours));
  compare("validation split", holding_out(*saved.split), holding_out(*ours.split));
}

void check_same_weights(const SafetensorsFile& file, const StepPlan& plan) {
  if (const std::string faults = compare_weights(file, plan).describe(file); !faults.empty())
    refuse_to_resume(file.name(), "it is of another model" + faults);
}

void check_same_tensors(const SafetensorsFile& file, const StepPlan& plan) {
  check_same_weights(file, plan);
  Mismatch mismatch(file, state_slots(plan));
  std::erase_if(mismatch.unexpected, [](const std::string& name) { return name.starts_with(kBestPrefix); });
  if (const std::string faults = mismatch.describe(file); !faults.empty())
    refuse_to_resume(file.name(), "it is of another optimizer, or other layers were frozen or averaged" + faults);
}

// A step would go on from these with no sign of trouble, and learn nothing.
void check_values(const SafetensorsFile& file, const NamedSlots& slots) {
  for (const auto& [name, slot] : slots) {
    if (slot->role != Role::control) continue;
    float value = 0;
    file.read(file.entries().at(name), 0, 1, &value, DType::f32);
    if (!std::isfinite(value) || value < 0 || (slot->name == kLossScale && value == 0))
      reject("'{}' is damaged: '{}' is {}", file.name(), name, value);
  }
}

void read_state_slots(const SafetensorsFile& file, const StateHeader& header, const PlanImpl& plan, const SlotIo& io) {
  NamedSlots slots = state_slots(plan.step);
  // A scale that suited one precision means nothing in another.
  if (header.precision != to_string(plan.request.precision())) slots.pop_back();
  check_values(file, slots);
  read_slots(file, slots, io);
}

}  // namespace

void write_state(const std::filesystem::path& path, const PlanImpl& plan, const Position& position,
                 const WeightsInfo& info, const SlotIo& io, const RunRecord& run) {
  Metadata metadata = to_metadata(info);
  metadata[kKey] = dump_within_limits({{"version", kVersion},
                                       {"steps", position.steps},
                                       {"seed", position.seed},
                                       {"batch", plan.step.batch},
                                       {"precision", to_string(plan.request.precision())},
                                       {"notes", text_to_json(position.notes)},
                                       {"first_updates", position.first_updates}},
                                      "the notes");
  if (!run.history.empty()) metadata[kHistoryKey] = run.history;
  std::vector<SlotGroup> groups{{state_slots(plan.step)}};
  if (run.best) groups.push_back({weight_slots(plan.step, kBestPrefix), run.best});
  write_slots(path, groups, metadata, io);
}

Bytes state_bytes(const StepPlan& plan) { return file_bytes({{state_slots(plan)}}, {}); }

StateHeader read_state_header(const SafetensorsFile& file) {
  if (!file.metadata().contains(kKey)) refuse_to_resume(file.name(), "it is not a training state");
  const std::string complaint =
      fmt::format("'{}' is damaged: its metadata does not describe a training state", file.name());
  StateHeader header = read_json(file.metadata().at(kKey), complaint, [&](const Json& fields) {
    const int64_t version = whole_number(fields.at("version"), kMostCount, 1);
    if (version > kVersion) {
      reject("'{}' is a state of version {}, and this snug reads up to {}; use a newer one", file.name(), version,
             kVersion);
    }
    std::map<std::string, int64_t> first_updates;
    for (const auto& [name, first] : fields.value("first_updates", Json::object_t()))
      first_updates[name] = whole_number(first, kMostCount);
    return StateHeader{version,
                       {whole_number(fields.at("steps"), kMostCount), fields.at("seed").get_ref<const uint64_t&>(),
                        text_from_json(fields.at("notes")), first_updates},
                       whole_number(fields.at("batch"), kMostCount),
                       fields.at("precision")};
  });
  if (file.metadata().contains(kHistoryKey)) header.history = file.metadata().at(kHistoryKey);
  // In version 1 a run's history takes the place of the notes.
  if (header.version == 1 && header.position.notes.starts_with(R"({"held_out_losses":)"))
    header.history.swap(header.position.notes);
  header.has_adamw = std::ranges::any_of(file.entries(), [](const auto& named) {
    return named.first.starts_with(kStatePrefix) && named.first.ends_with(".exp_avg");
  });
  return header;
}

Position read_state(const std::filesystem::path& path, const PlanImpl& plan, const WeightsInfo& info,
                    const SlotIo& io) {
  const SafetensorsFile file(path);
  const StateHeader header = read_state_header(file);
  check_same_model(file, read_weights_info(path), info);
  check_same_tensors(file, plan.step);
  if (header.batch != plan.step.batch)
    refuse_to_resume(path, fmt::format("its batch is {}, not {}", header.batch, plan.step.batch));
  read_state_slots(file, header, plan, io);
  return header.position;
}

Position carry_state_over(const std::filesystem::path& path, const PlanImpl& plan, const SlotIo& io) {
  const SafetensorsFile file(path);
  StateHeader header = read_state_header(file);
  check_same_weights(file, plan.step);
  Mismatch mismatch(file, state_slots(plan.step));
  const NamedSlots fresh = mismatch.missing;
  const auto owner_of = [](const Slot* slot) { return slot->name.substr(0, slot->name.rfind('.')); };
  const auto was_trained = [&](const std::string& parameter) {
    const std::string start = std::string(kStatePrefix) + parameter + '.';
    return std::ranges::any_of(file.entries(), [&](const auto& named) {
      return named.first.starts_with(start) && !named.first.ends_with(kAverageSuffix);
    });
  };
  std::erase_if(mismatch.missing, [&](const auto& named) {
    return named.second->role == Role::optimizer &&
           (named.first.ends_with(kAverageSuffix) || !was_trained(owner_of(named.second)));
  });
  mismatch.unexpected.clear();
  if (const std::string faults = mismatch.describe(file); !faults.empty())
    refuse_to_resume(file.name(), "it is of another optimizer" + faults);

  read_state_slots(file, header, plan, io);
  int64_t updates = 0;
  io.read(*plan.step.find(Role::control, kUpdates),
          [&](int64_t /*first*/, int64_t /*one*/, void* value) { std::memcpy(&updates, value, sizeof(updates)); });
  for (const auto& [name, slot] : fresh) {
    if (slot->role != Role::optimizer) continue;
    if (name.ends_with(kAverageSuffix)) {
      read_slots(file, {{owner_of(slot), slot}}, io);
      continue;
    }
    const Bytes element = size_of(slot->type.host_dtype());
    io.write(*slot, [&](int64_t /*first*/, int64_t count, void* values) { std::memset(values, 0, count * element); });
    header.position.first_updates[owner_of(slot)] = updates;
  }
  return header.position;
}

NamedSlots averaged_weight_slots(const StepPlan& plan, const SlotIo& io, const std::string& prefix) {
  NamedSlots slots = weight_slots(plan, prefix);
  const Slot* updates = plan.find(Role::control, kUpdates);
  if (!updates || io.read_array(*updates).values[0] == 0) return slots;
  for (auto& [name, slot] : slots) {
    if (const Slot* average = plan.find(Role::optimizer, slot->name + std::string(kAverageSuffix))) slot = average;
  }
  return slots;
}

void refuse_to_resume(const std::filesystem::path& state, const std::string& difference) {
  reject("cannot resume from '{}': {}. To start a new run from its weights, give it as the weights file",
         state.string(), difference);
}

}  // namespace snug
