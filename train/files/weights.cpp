#include "snug/train/files/weights.h"

#include <algorithm>
#include <array>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

std::string layer_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// The file's name for a weight, by the longest of the model's prefixes that it lies under.
std::optional<std::string> renamed(const std::string& name, const std::map<std::string, std::string>& prefixes) {
  std::optional<std::string> found;
  for (const auto& [ours, theirs] : prefixes) {
    if (name == ours) return theirs;
    if (!ours.empty() && !name.starts_with(ours + '.')) continue;
    found = theirs + (theirs.empty() ? "" : ".") + name.substr(ours.empty() ? 0 : ours.size() + 1);
  }
  return found;
}

// Published files keep names that their libraries have since changed, and translate on loading.
NamedSlots spelled_as_in(const SafetensorsFile& file, NamedSlots slots) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kOlderNames{
      {{"LayerNorm.weight", "LayerNorm.gamma"},
       {"LayerNorm.bias", "LayerNorm.beta"},
       {"mlp.0.", "mlp.linear_1."},
       {"mlp.3.", "mlp.linear_2."}}};
  for (auto& [name, slot] : slots) {
    for (const auto& [current, older] : kOlderNames) {
      const size_t place = name.rfind(current);
      if (place == std::string::npos || file.entries().contains(name)) continue;
      const std::string spelled = std::string(name).replace(place, current.size(), older);
      if (file.entries().contains(spelled)) name = spelled;
    }
  }
  return slots;
}

// Some files also hold the positions 0, 1, 2 and so on.
bool is_no_weight(const std::string& name) { return name.starts_with(kStatePrefix) || name.ends_with(".position_ids"); }

void refuse_any(const Mismatch& mismatch, const SafetensorsFile& file) {
  const std::string faults = mismatch.describe(file);
  if (!faults.empty()) reject("'{}' does not fit the model{}", file.name(), faults);
}

NamedSlots match_in_part(const SafetensorsFile& file, const StepPlan& plan, const TrainerOptions& options) {
  NamedSlots slots;
  for (const auto& [name, slot] : weight_slots(plan)) {
    if (const auto theirs = renamed(name, options.prefixes)) slots.emplace_back(*theirs, slot);
  }
  for (const auto& prefix : options.prefixes) {
    if (std::ranges::none_of(slots,
                             [&](const auto& named) { return renamed(named.second->name, {prefix}).has_value(); })) {
      reject("cannot load weights into '{}': the model has none under that name", prefix.first);
    }
  }
  slots = spelled_as_in(file, slots);
  Mismatch mismatch(file, slots);
  mismatch.unexpected.clear();
  refuse_any(mismatch, file);
  return slots;
}

bool differs_only_in_outputs(const Shape& ours, const Shape& theirs) {
  return !ours.empty() && !theirs.empty() && ours[0] != theirs[0] &&
         std::equal(ours.begin() + 1, ours.end(), theirs.begin() + 1, theirs.end());
}

}  // namespace

NamedSlots weight_slots(const StepPlan& plan) {
  NamedSlots slots;
  for (const Role role : {Role::parameter, Role::statistic}) {
    for (const Slot* slot : plan.slots_of(role)) slots.emplace_back(slot->name, slot);
  }
  return slots;
}

Mismatch compare_weights(const SafetensorsFile& file, const StepPlan& plan) {
  Mismatch mismatch(file, spelled_as_in(file, weight_slots(plan)));
  std::erase_if(mismatch.unexpected, is_no_weight);
  return mismatch;
}

NamedSlots match_all_weights(const SafetensorsFile& file, const StepPlan& plan) {
  refuse_any(compare_weights(file, plan), file);
  return spelled_as_in(file, weight_slots(plan));
}

NamedSlots match_weights(const SafetensorsFile& file, const StepPlan& plan, const TrainerOptions& options) {
  if (!options.prefixes.empty()) return match_in_part(file, plan, options);
  if (plan.programs[Phase::update].launches.empty()) return match_all_weights(file, plan);

  const std::string head = layer_of(plan.slots_of(Role::parameter).back()->name);
  Mismatch mismatch = compare_weights(file, plan);
  const size_t resized = std::erase_if(mismatch.different, [&](const auto& named) {
    return layer_of(named.first) == head &&
           differs_only_in_outputs(named.second->type.shape, file.entries().at(named.first).shape);
  });
  refuse_any(mismatch, file);
  NamedSlots slots = spelled_as_in(file, weight_slots(plan));
  if (resized > 0 || options.new_head)
    std::erase_if(slots, [&](const auto& named) { return layer_of(named.first) == head; });
  return slots;
}

std::vector<std::string> unused_weights(const SafetensorsFile& file, const StepPlan& plan,
                                        const TrainerOptions& options) {
  std::vector<std::string> unused = Mismatch(file, match_weights(file, plan, options)).unexpected;
  std::erase_if(unused, is_no_weight);
  return unused;
}

}  // namespace snug
