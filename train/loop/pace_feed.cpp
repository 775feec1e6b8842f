#include "snug/train/loop/pace_feed.h"

#include <cstring>

namespace snug {
namespace {

std::vector<std::string> trained_names(const StepPlan& plan) {
  std::vector<std::string> names;
  for (const Slot* gradient : plan.slots_of(Role::gradient)) names.push_back(gradient->name);
  return names;
}

}  // namespace

PaceFeed::PaceFeed(Backend& backend, const Executor& executor, const StepPlan& plan, const Optimizer& optimizer)
    : table_(optimizer, trained_names(plan)),
      sent_(table_.rows()),
      inbox_(backend.make_inbox(executor.memory(plan.find(Role::control, kPaces)->region()))) {}

// The rows go with every update, as only then does the inbox know when the device has finished with the last ones.
void PaceFeed::send(const std::map<std::string, int64_t>& first_updates, const std::function<void()>& update) {
  if (std::exchange(touched_, false)) sent_ = table_.rows(first_updates);
  std::memcpy(inbox_->open(), sent_.data(), sent_.size() * sizeof(Pace));
  inbox_->send(update);
}

}  // namespace snug
