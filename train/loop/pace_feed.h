#pragma once

#include "snug/ops/optimizer/groups.h"
#include "snug/runtime/exec/executor.h"

namespace snug {

/// Keeps the optimizer's settings on the device up to date, without waiting for it.
class PaceFeed {
 public:
  PaceFeed(Backend& backend, const Executor& executor, const StepPlan& plan, const Optimizer& optimizer);

  void change(const ParameterGroup& changes) {
    table_.change(changes);
    touch();
  }
  /// Has the next `send` look for changes.
  void touch() { touched_ = true; }
  /// Sends the settings, and has `update` queue the work that reads it.
  void send(const std::map<std::string, int64_t>& first_updates, const std::function<void()>& update);

 private:
  PaceTable table_;
  std::vector<Pace> sent_;
  std::unique_ptr<Inbox> inbox_;
  bool touched_ = false;
};

}  // namespace snug
