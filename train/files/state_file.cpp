#include "snug/train/files/state_file.h"

#include <cmath>

#include "snug/ops/optimizer/loss_scale.h"
#include "snug/runtime/ir/limits.h"
#include "snug/train/files/json_input.h"

namespace snug {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr const char* kKey = "snug state";

NamedSlots state_slots(const StepPlan& plan) {
  if (!plan.find(Role::control, kUpdates)) reject("this plan only evaluates, so it has no training state");
  NamedSlots slots = weight_slots(plan);
  const auto add = [&](const Slot* slot) { slots.emplace_back(std::string(kStatePrefix) + slot->name, slot); };
  for (const Slot* slot : plan.slots_of(Role::optimizer)) add(slot);
  for (const char* name : {kUpdates, kGoodSteps, kLossScale}) add(plan.find(Role::control, name));
  return slots;
}

[[noreturn]] void refuse(const SafetensorsFile& file, const std::string& difference) {
  reject("cannot resume from '{}': {}. To start a new run from its weights, give it as the weights file", file.name(),
         difference);
}

void check_same_model(const SafetensorsFile& file, const WeightsInfo& saved, const WeightsInfo& ours) {
  const auto compare = [&](const char* what, const std::string& then, const std::string& now) {
    if (!then.empty() && !now.empty() && then != now)
      refuse(file, fmt::format("its {} is {}, not {}", what, then, now));
  };
  const auto spell = [](const WeightsInfo& info) {
    std::string text;
    for (const Size2 size : info.sizes()) text += fmt::format(",{}x{}", size.height, size.width);
    return info.size == Size2() ? "" : text.substr(1);
  };
  compare("model", saved.model, ours.model);
  compare("input size", spell(saved), spell(ours));
  for (size_t i = 0; i < std::min(saved.class_names.size(), ours.class_names.size()); ++i)
    compare(fmt::format("class {}", i).c_str(), saved.class_names[i], ours.class_names[i]);
}

void check_same_tensors(const SafetensorsFile& file, const StepPlan& plan) {
  if (const std::string faults = compare_weights(file, plan).describe(file); !faults.empty())
    refuse(file, "it is of another model" + faults);
  if (const std::string faults = Mismatch(file, state_slots(plan)).describe(file); !faults.empty())
    refuse(file, "it is of another optimizer, or other layers were frozen" + faults);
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

}  // namespace

void write_state(const std::filesystem::path& path, const PlanImpl& plan, const Position& position,
                 const WeightsInfo& info, const SlotIo& io) {
  Metadata metadata = to_metadata(info);
  metadata[kKey] = Json{
      {"version", kVersion},
      {"steps", position.steps},
      {"seed", position.seed},
      {"batch", plan.step.batch},
      {"precision", to_string(plan.request.precision())},
      {"notes",
       position.notes}}.dump(-1, ' ', false, Json::error_handler_t::replace);
  write_slots(path, state_slots(plan.step), metadata, io);
}

Position read_state(const std::filesystem::path& path, const PlanImpl& plan, const WeightsInfo& info,
                    const SlotIo& io) {
  const SafetensorsFile file(path);
  if (!file.metadata().contains(kKey)) refuse(file, "it is not a training state");
  NamedSlots slots = state_slots(plan.step);
  Position position;
  const std::string complaint =
      fmt::format("'{}' is damaged: its metadata does not describe a training state", file.name());
  read_json(file.metadata().at(kKey), complaint, [&](const Json& fields) {
    if (const int64_t version = whole_number(fields.at("version"), kMostCount); version != kVersion) {
      reject("'{}' is a state of version {}, and this snug reads up to {}; use a newer one", file.name(), version,
             kVersion);
    }
    check_same_model(file, read_weights_info(path), info);
    check_same_tensors(file, plan.step);
    if (const int64_t batch = whole_number(fields.at("batch"), kMostCount); batch != plan.step.batch)
      refuse(file, fmt::format("its batch is {}, not {}", batch, plan.step.batch));
    position = {whole_number(fields.at("steps"), kMostCount), fields.at("seed").get_ref<const uint64_t&>(),
                fields.at("notes")};
    // A scale that suited one precision means nothing in another.
    if (fields.at("precision") != to_string(plan.request.precision())) slots.pop_back();
  });
  check_values(file, slots);
  read_slots(file, slots, io);
  return position;
}

}  // namespace snug
