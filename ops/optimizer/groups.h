#pragma once

#include <map>
#include <span>

#include "snug/ops/optimizer.h"

// Which settings hold for which parameter.
namespace snug {

/// Whether `name` is `prefix` or lies in that scope. In a prefix, * stands for any text.
bool is_under(const std::string& name, const std::string& prefix);

std::string name_of(const Optimizer& optimizer);
/// Throws InputError for settings that make no sense.
void check_optimizer(const Optimizer& optimizer);
/// Whether its state has an element for each of a weight's, so that ranks can divide it.
bool is_elementwise(const Optimizer& optimizer);
/// Whether it is SGD, and any group has a momentum.
bool keeps_velocity(const Optimizer& optimizer);
/// Every setting, a line each.
std::string describe(const Optimizer& optimizer);

/// One parameter's settings as the kernels read them. Adam's gains are 1 - beta, which FP32 holds far better than beta.
struct Pace {
  float rate = 0;
  float weight_decay = 0;
  float momentum = 0;  // SGD's, or the gain of Adam's mean
  float square_gain = 0;
  float epsilon = 0;
  float first_update = 0;  // the updates that went by before it was trained

  bool operator==(const Pace&) const = default;
};

/// The control state that holds a PaceTable's rows, so that they can change between steps.
inline constexpr const char* kPaces = "paces";

/// Row 0 has the optimizer's own settings, and the trained parameters' follow in the order of their names.
class PaceTable {
 public:
  PaceTable(Optimizer optimizer, const std::vector<std::string>& trained);

  /// Throws InputError for a prefix that matches none of a model's parameters.
  void check_against(const std::vector<std::string>& parameters) const;
  int row_of(const std::string& parameter) const { return members_.at(parameter).row; }
  std::vector<Pace> rows(const std::map<std::string, int64_t>& first_updates = {}) const;
  /// The group "" is the optimizer itself. After an InputError nothing has changed.
  void change(const ParameterGroup& changes);

 private:
  struct Member {
    int row = 0;
    std::vector<size_t> groups;  // the weakest first
  };

  Optimizer optimizer_;
  std::vector<ParameterGroup> groups_;  // the optimizer's own settings, and then its groups
  std::map<std::string, Member> members_;
};

}  // namespace snug
