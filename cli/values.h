#pragma once

#include <algorithm>

#include "snug/cli/arguments.h"

// Options' words as the library's values. Each throws an InputError that names the option.
namespace snug::cli {

template <typename Value>
using Words = std::vector<std::pair<std::string, Value>>;

inline Words<Augment> augment_words() {
  return {{"none", Augment::none}, {"zoom", Augment::zoom}, {"flip", Augment::flip}, {"crop", Augment::crop}};
}
inline Words<Resize> resize_words() { return {{"crop", Resize::crop}, {"whole", Resize::whole}, {"pad", Resize::pad}}; }
inline Words<Schedule::Kind> schedule_words() {
  return {{"constant", Schedule::Kind::constant}, {"cosine", Schedule::Kind::cosine}, {"step", Schedule::Kind::step}};
}

template <typename Value>
std::string word_for(Value value, const Words<Value>& words) {
  return std::ranges::find(words, value, &Words<Value>::value_type::second)->first;
}

std::vector<Size2> parse_sizes(const std::string& text);
/// The depth, the height and the width.
Shape parse_volume(const std::string& text);
DeviceOptions device_options(const Arguments& arguments);
PlanOptions plan_options(const Arguments& arguments);
/// `steps` is where a schedule ends.
Optimizer optimizer_of(const Arguments& arguments, int64_t steps);
NormalizeOptions normalization_of(const Arguments& arguments, NormalizeOptions usual);
CrossEntropyOptions loss_of(const Arguments& arguments, const Data& data, int64_t classes);
std::map<std::string, std::string> prefixes_of(const Arguments& arguments);

}  // namespace snug::cli
