#include "snug/train/files/weights.h"

#include <algorithm>
#include <set>

#include "snug/runtime/fail.h"
#include "snug/train/files/adapters.h"

namespace snug {
namespace {

std::string layer_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

// The file's name for a weight, by the longest of the model's prefixes that it lies under.
std::optional<std::string> renamed(const std::string& name, const Prefixes& prefixes) {
  if (prefixes.empty()) return name;
  std::optional<std::string> found;
  for (const auto& [ours, theirs] : prefixes) {
    if (name == ours) return theirs;
    if (!ours.empty() && !name.starts_with(ours + '.')) continue;
    found = theirs + (theirs.empty() ? "" : ".") + name.substr(ours.empty() ? 0 : ours.size() + 1);
  }
  return found;
}

// The weights that the prefixes ask for, each with the file's name for it.
template <typename Weight>
std::vector<std::pair<std::string, const Weight*>> asked_of(const SafetensorsFile& file,
                                                            const std::vector<const Weight*>& weights,
                                                            const Prefixes& prefixes) {
  std::vector<std::string> names;
  std::vector<std::pair<std::string, const Weight*>> asked;
  for (const Weight* weight : weights) {
    if (const auto theirs = renamed(weight->name, prefixes)) asked.emplace_back(names.emplace_back(*theirs), weight);
  }
  names = spelled_as_in(file, names, !asked.empty() && names[0] == asked[0].second->name);
  for (size_t i = 0; i < names.size(); ++i) {
    asked[i].first = names[i];
    for (const std::string& tied : asked[i].second->other_names) {
      const std::string theirs = renamed(tied, prefixes).value_or("");
      if (!file.entries().contains(asked[i].first) && file.entries().contains(theirs)) asked[i].first = theirs;
    }
  }
  return asked;
}

std::vector<const State*> trace_parameters(const Model& model, Graph& graph) {
  model(graph.root());
  std::vector<const State*> parameters;
  for (const State& state : graph.states()) {
    if (state.role == Role::parameter) parameters.push_back(&state);
  }
  return parameters;
}

// Some files also hold the positions 0, 1, 2 and so on, or the rates at which rotary ones turn.
bool is_no_weight(const std::string& name) {
  return name.starts_with(kStatePrefix) || name.ends_with(".position_ids") || name.ends_with(".rotary_emb.inv_freq");
}

std::vector<const Slot*> own_parameters(const StepPlan& plan) {
  std::vector<const Slot*> parameters = plan.slots_of(Role::parameter);
  std::erase_if(parameters, [](const Slot* slot) { return slot->tuning == Tuning::adapter; });
  return parameters;
}

bool differs_only_in_outputs(const Shape& ours, const Shape& theirs) {
  return !ours.empty() && !theirs.empty() && ours[0] != theirs[0] &&
         std::equal(ours.begin() + 1, ours.end(), theirs.begin() + 1, theirs.end());
}

// The head if the file lacks it, and then the linear layers right before it that it lacks too, such as a pooler.
std::set<std::string> absent_end(const SafetensorsFile& file, const StepPlan& plan, const NamedSlots& asked) {
  std::vector<const Slot*> parameters = own_parameters(plan);
  std::set<std::string> present{layer_of(parameters.front()->name)};
  for (const auto& [name, slot] : asked) {
    if (file.entries().contains(name)) present.insert(layer_of(slot->name));
  }
  std::set<std::string> absent;
  std::ranges::reverse(parameters);
  for (const Slot* slot : parameters) {
    const std::string layer = layer_of(slot->name);
    const Slot* weight = plan.find(Role::parameter, layer + ".weight");
    const bool may_start_new = absent.empty() || absent.contains(layer) || (weight && weight->type.rank() == 2);
    if (present.contains(layer) || !may_start_new || slot->tuning == Tuning::base) break;
    absent.insert(layer);
  }
  return absent;
}

// A file may hold more than the model: beside the scope that wraps it, or another task's head in place of its own. More
// tensors inside one of the model's parts are those of a larger model.
void allow_extras(std::vector<std::string>& unexpected, const NamedSlots& loaded, bool other_head) {
  std::string shared = loaded.empty() ? "" : loaded[0].first;
  for (const auto& named : loaded) shared.erase(std::ranges::mismatch(shared, named.first).in1, shared.end());
  shared.resize(shared.rfind('.') + 1);
  const auto part_of = [&](const std::string& name) { return name.substr(0, name.find('.', shared.size())); };
  std::set<std::string> parts;
  for (const auto& named : loaded) parts.insert(part_of(named.first));
  std::erase_if(unexpected, [&](const std::string& name) {
    return is_no_weight(name) || !name.starts_with(shared) || (other_head && !parts.contains(part_of(name)));
  });
}

NamedSlots match(const SafetensorsFile& file, const StepPlan& plan, const TrainerOptions& options, bool trains) {
  std::vector<const Slot*> weights;
  for (const auto& [name, slot] : all_weight_slots(plan)) {
    // Beside adapters lies the head that was trained with them.
    if (slot->tuning == Tuning::base || (slot->tuning == Tuning::plain && options.adapter.empty()))
      weights.push_back(slot);
  }
  NamedSlots slots = asked_of(file, weights, options.prefixes);
  const auto leave_out = [&](NamedSlots& some, const std::set<std::string>& layers) {
    std::erase_if(some, [&](const auto& named) { return layers.contains(layer_of(named.second->name)); });
  };
  const auto asks = [](const NamedSlots& some, const Prefixes::value_type& prefix) {
    return std::ranges::any_of(some, [&](const auto& named) { return !!renamed(named.second->name, {prefix}); });
  };

  std::set<std::string> absent = trains ? absent_end(file, plan, slots) : std::set<std::string>();
  NamedSlots rest = slots;
  leave_out(rest, absent);
  for (const auto& prefix : options.prefixes) {
    if (!asks(slots, prefix)) reject("cannot load weights into '{}': the model has none under that name", prefix.first);
    if (!asks(rest, prefix)) absent.clear();  // a head that is asked for by name must be there
  }
  leave_out(slots, absent);

  Mismatch mismatch(file, slots);
  if (!options.prefixes.empty()) mismatch.unexpected.clear();
  allow_extras(mismatch.unexpected, slots, (!absent.empty() || !options.adapter.empty()) && mismatch.missing.empty());
  if (const Slot* last = trains ? own_parameters(plan).back() : nullptr; last && last->tuning != Tuning::base) {
    const std::string head = layer_of(last->name);
    const size_t resized = std::erase_if(mismatch.different, [&](const auto& named) {
      return layer_of(named.second->name) == head &&
             differs_only_in_outputs(named.second->type.shape, file.entries().at(named.first).shape);
    });
    if (resized > 0 || options.new_head) leave_out(slots, {head});
  }
  if (const std::string faults = mismatch.describe(file); !faults.empty())
    reject("'{}' does not fit the model{}", file.name(), faults);
  return slots;
}

}  // namespace

NamedSlots all_weight_slots(const StepPlan& plan) {
  NamedSlots slots;
  for (const Role role : {Role::parameter, Role::statistic}) {
    for (const Slot* slot : plan.slots_of(role)) slots.emplace_back(slot->name, slot);
  }
  return slots;
}

NamedSlots weight_slots(const StepPlan& plan, const std::string& prefix) {
  NamedSlots slots;
  for (const auto& [name, slot] : all_weight_slots(plan)) {
    if (slot->tuning != Tuning::base) slots.emplace_back(prefix + name, slot);
  }
  return slots;
}

NamedSlots under_every_name(const StepPlan& plan, NamedSlots slots) {
  for (const auto& [name, weight] : all_weight_slots(plan)) {
    if (weight->other_names.empty()) continue;
    const auto found = std::ranges::find(slots, name, &NamedSlots::value_type::first);
    if (found == slots.end()) continue;
    const Slot* contents = found->second;
    for (const std::string& tied : weight->other_names) slots.emplace_back(tied, contents);
  }
  return slots;
}

std::string weights_prefix(const StepPlan& plan) { return has_adapters(plan) ? kPeftScope : ""; }

Mismatch compare_weights(const SafetensorsFile& file, const StepPlan& plan) {
  Mismatch mismatch(file, weight_slots(plan));
  std::erase_if(mismatch.unexpected, is_no_weight);
  return mismatch;
}

NamedSlots match_all_weights(const SafetensorsFile& file, const StepPlan& plan, const Prefixes& prefixes) {
  return holds_adapters(file) ? match_adapters(file, plan) : match(file, plan, {.prefixes = prefixes}, false);
}

NamedSlots match_weights(const SafetensorsFile& file, const StepPlan& plan, const TrainerOptions& options) {
  if (holds_adapters(file)) reject("'{}' holds adapters, and not the weights under them", file.name());
  return match(file, plan, options, !plan.programs[Phase::update].launches.empty());
}

std::vector<std::string> unused_weights(const SafetensorsFile& file, const StepPlan& plan,
                                        const TrainerOptions& options) {
  std::vector<std::string> unused = Mismatch(file, match_weights(file, plan, options)).unexpected;
  std::erase_if(unused, is_no_weight);
  return unused;
}

int64_t classes_in_weights(const std::filesystem::path& path, const Model& model, const Prefixes& prefixes) {
  const SafetensorsFile file(path);
  Graph graph;
  const std::vector<const State*> parameters = trace_parameters(model, graph);
  auto asked = asked_of(file, parameters, prefixes);
  if (!asked.empty() && file.entries().contains(kPeftScope + asked.back().first))
    asked.back().first.insert(0, kPeftScope);
  if (asked.empty() || asked.back().second != parameters.back()) return 0;
  const auto head = file.entries().find(asked.back().first);
  return head == file.entries().end() || head->second.shape.empty() ? 0 : head->second.shape[0];
}

bool holds_backbone(const std::filesystem::path& path, const Model& model, const Prefixes& prefixes) {
  const SafetensorsFile file(path);
  Graph graph;
  const auto asked = asked_of(file, trace_parameters(model, graph), prefixes);
  return !asked.empty() && file.entries().contains(asked[0].first);
}

}  // namespace snug
