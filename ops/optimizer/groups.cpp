#include "snug/ops/optimizer/groups.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

constexpr std::array kSettings{&ParameterGroup::lr, &ParameterGroup::weight_decay, &ParameterGroup::momentum,
                               &ParameterGroup::beta2, &ParameterGroup::epsilon};

bool is_pattern(const std::string& prefix) { return prefix.find('*') != std::string::npos; }

void overlay(ParameterGroup& base, const ParameterGroup& changes) {
  for (const auto setting : kSettings) {
    if (changes.*setting) base.*setting = changes.*setting;
  }
}

// The optimizer's own settings as a group, which leaves unset those that it lacks, and then its groups.
std::vector<ParameterGroup> all_groups(const Optimizer& optimizer) {
  const auto gather = [](const auto& settings) {
    ParameterGroup own{"", settings.lr, settings.weight_decay};
    if constexpr (requires { settings.momentum; }) own.momentum = settings.momentum;
    if constexpr (requires { settings.beta1; }) {
      own.momentum = settings.beta1;
      own.beta2 = settings.beta2;
      own.epsilon = settings.epsilon;
    }
    std::vector<ParameterGroup> groups = settings.groups;
    groups.insert(groups.begin(), own);
    return groups;
  };
  return std::visit(gather, optimizer);
}

void check_amount(const std::string& what, double value) {
  if (!(value >= 0) || !std::isfinite(static_cast<float>(value))) {
    reject("the {} must be a number that is 0 or more, not {}", what, value);
  }
}

void check_schedule(const Schedule& schedule) {
  if (schedule.warmup_steps < 0) reject("the warm-up cannot be negative");
  const bool drops = schedule.kind == Schedule::Kind::step;
  if (schedule.kind != Schedule::Kind::constant && schedule.steps < 1) {
    reject("a {} schedule needs at least 1 step, not {}", drops ? "step" : "cosine", schedule.steps);
  }
  if (drops) check_amount("schedule's factor", schedule.factor);
}

void check_group(const ParameterGroup& group, const ParameterGroup& own) {
  const std::string of = group.prefix.empty() ? "" : " of '" + group.prefix + "'";
  if ((group.momentum && !own.momentum) || ((group.beta2 || group.epsilon) && !own.beta2))
    reject("this optimizer has no use for the {}{}", group.beta2 ? "beta" : group.epsilon ? "epsilon" : "momentum", of);
  check_amount("learning rate" + of, group.lr.value_or(0));
  check_amount("weight decay" + of, group.weight_decay.value_or(0));
  if (!own.beta2) return check_amount("momentum" + of, group.momentum.value_or(0));
  for (const double beta : {group.momentum.value_or(0), group.beta2.value_or(0)}) {
    if (!(beta >= 0 && beta < 1)) reject("a beta{} must be at least 0 and below 1, not {}", of, beta);
  }
  check_amount("epsilon" + of, group.epsilon.value_or(0));
  if (static_cast<float>(group.epsilon.value_or(1)) == 0)
    reject("the epsilon{} must be above 0, or a gradient of 0 gives NaN", of);
}

void check_groups(const std::vector<ParameterGroup>& groups) {
  std::set<std::string> prefixes;
  std::set<std::string> names;
  for (const ParameterGroup& group : groups) {
    check_group(group, groups[0]);
    if (&group == groups.data()) continue;
    if (group.prefix.empty()) reject("a parameter group needs a prefix, or a name for its list of parameters");
    if (!prefixes.insert(group.prefix.ends_with('.') ? group.prefix : group.prefix + '.').second)
      reject("two parameter groups have the prefix '{}'", group.prefix);
    for (const std::string& name : group.names) {
      if (!names.insert(name).second) reject("the parameter groups name '{}' twice", name);
    }
  }
}

}  // namespace

bool is_under(const std::string& name, const std::string& prefix) {
  const std::string scope = prefix.ends_with('.') ? prefix : prefix + '.';
  if (!is_pattern(prefix)) return name == prefix || name.starts_with(scope);
  return fnmatch(prefix.c_str(), name.c_str(), 0) == 0 || fnmatch((scope + '*').c_str(), name.c_str(), 0) == 0;
}

std::string name_of(const Optimizer& optimizer) {
  if (const auto* adam = std::get_if<AdamW>(&optimizer); adam && adam->eight_bit) return "adamw8bit";
  return std::array{"sgd", "adamw", "adam", "custom optimizer"}.at(optimizer.index());
}

void check_optimizer(const Optimizer& optimizer) try {
  check_groups(all_groups(optimizer));
  std::visit(
      [](const auto& settings) {
        check_amount("norm to clip at", settings.clip);
        check_schedule(settings.schedule);
      },
      optimizer);
  if (const auto* sgd = std::get_if<Sgd>(&optimizer); sgd && sgd->nesterov && !keeps_velocity(optimizer))
    reject("Nesterov's method needs a momentum above 0");
  if (const auto* custom = std::get_if<CustomOptimizer>(&optimizer); custom && !custom->rule) reject("it has no rule");
} catch (const InputError& error) {
  reject("{}: {}", name_of(optimizer), error.what());
}

bool is_elementwise(const Optimizer& optimizer) {
  const auto* adam = std::get_if<AdamW>(&optimizer);
  return adam ? !adam->eight_bit : !std::holds_alternative<CustomOptimizer>(optimizer);
}

bool keeps_velocity(const Optimizer& optimizer) {
  const auto moves = [](const ParameterGroup& group) { return group.momentum.value_or(0) != 0; };
  return std::holds_alternative<Sgd>(optimizer) && std::ranges::any_of(all_groups(optimizer), moves);
}

std::string describe(const Optimizer& optimizer) {
  constexpr std::array kWords{"lr", "weight decay", "momentum", "second beta", "epsilon"};
  std::string text = name_of(optimizer) + '\n';
  if (const auto* sgd = std::get_if<Sgd>(&optimizer)) text += fmt::format("nesterov {}\n", sgd->nesterov);
  for (const ParameterGroup& group : all_groups(optimizer)) {
    const std::string of = group.prefix.empty() ? "" : " for '" + group.prefix + "'";
    if (!group.names.empty()) text += fmt::format("{}{}\n", fmt::join(group.names, ", "), of);
    for (size_t i = 0; i < kSettings.size(); ++i) {
      if (const std::optional<double> value = group.*kSettings[i])
        text += fmt::format("{} {}{}\n", kWords[i], *value, of);
    }
  }
  const auto rest = [](const auto& settings) {
    const Schedule& schedule = settings.schedule;
    return fmt::format("clip {}\nschedule {} of {} steps, warm-up {} and factor {}\n", settings.clip,
                       static_cast<int>(schedule.kind), schedule.steps, schedule.warmup_steps, schedule.factor);
  };
  return text + std::visit(rest, optimizer);
}

PaceTable::PaceTable(Optimizer optimizer, const std::vector<std::string>& trained)
    : optimizer_(std::move(optimizer)), groups_(all_groups(optimizer_)) {
  for (const std::string& name : trained) members_[name].groups = {0};
  int row = 0;
  for (auto& [name, member] : members_) {
    member.row = ++row;
    for (size_t g = 1; g < groups_.size(); ++g) {
      const std::string& prefix = groups_[g].prefix;
      if (!groups_[g].names.empty() || !is_under(name, prefix)) continue;
      if (is_pattern(prefix)) {
        member.groups.push_back(g);
      } else if (prefix.size() > groups_[member.groups[0]].prefix.size()) {
        member.groups[0] = g;
      }
    }
  }
  for (size_t g = 1; g < groups_.size(); ++g) {
    for (const std::string& name : groups_[g].names) {
      if (const auto member = members_.find(name); member != members_.end()) member->second.groups.push_back(g);
    }
  }
}

void PaceTable::check_against(const std::vector<std::string>& parameters) const {
  for (const ParameterGroup& group : std::span(groups_).subspan(1)) {
    const auto is_member = [&](const std::string& name) { return is_under(name, group.prefix); };
    if (group.names.empty() && std::ranges::none_of(parameters, is_member))
      reject("the parameter group '{}' is empty: the model has no parameter under that name", group.prefix);
  }
}

std::vector<Pace> PaceTable::rows(const std::map<std::string, int64_t>& first_updates) const {
  const auto pace = [](const ParameterGroup& own, int64_t first_update) {
    const auto narrow = [](auto number) { return static_cast<float>(number); };
    const double momentum = own.momentum.value_or(0);
    return Pace{narrow(own.lr.value_or(0)),
                narrow(own.weight_decay.value_or(0)),
                narrow(own.beta2 ? 1 - momentum : momentum),
                narrow(1 - own.beta2.value_or(1)),
                narrow(own.epsilon.value_or(0)),
                narrow(first_update)};
  };
  std::vector<Pace> rows{pace(groups_[0], 0)};
  for (const auto& [name, member] : members_) {
    ParameterGroup own = groups_[0];
    for (const size_t group : member.groups) overlay(own, groups_[group]);
    rows.push_back(pace(own, first_updates.contains(name) ? first_updates.at(name) : 0));
  }
  return rows;
}

void PaceTable::change(const ParameterGroup& changes) {
  const auto group = std::ranges::find(groups_, changes.prefix, &ParameterGroup::prefix);
  if (group == groups_.end()) reject("the optimizer has no parameter group '{}'", changes.prefix);
  if (!changes.names.empty() && changes.names != group->names)
    reject("the parameters of the group '{}' cannot change", changes.prefix);
  check_group(changes, groups_[0]);
  if (changes.momentum.value_or(0) != 0 && std::holds_alternative<Sgd>(optimizer_) && !keeps_velocity(optimizer_))
    reject("this SGD was planned with no momentum, so it has no room for one");
  overlay(*group, changes);
}

}  // namespace snug
