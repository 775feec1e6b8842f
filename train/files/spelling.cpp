#include "snug/train/files/spelling.h"

#include <algorithm>
#include <array>
#include <set>

#include "snug/runtime/fail.h"

namespace snug {
namespace {

// The scopes that PyTorch's wrappers add, and names that their libraries have since changed and translate on loading.
std::string plain(const std::string& name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kChanges{
      {{"._orig_mod.", "."},
       {"._checkpoint_wrapped_module.", "."},
       {"._fsdp_wrapped_module.", "."},
       {".module.", "."},
       {".LayerNorm.gamma", ".LayerNorm.weight"},
       {".LayerNorm.beta", ".LayerNorm.bias"},
       {".mlp.linear_1.", ".mlp.0."},
       {".mlp.linear_2.", ".mlp.3."}}};
  std::string path = '.' + name;
  for (const auto& [theirs, ours] : kChanges) {
    if (const size_t place = path.rfind(theirs); place != std::string::npos) path.replace(place, theirs.size(), ours);
  }
  return path.substr(1);
}

// Takes a scope off the front of the model's names, and puts another there.
struct Shift {
  std::string dropped;
  std::string added;

  std::string operator()(const std::string& name) const {
    return added + name.substr(name.starts_with(dropped) ? dropped.size() : 0);
  }
};

// The file's names, by their plain forms.
using Index = std::multimap<std::string, std::string>;

Shift find_shift(const SafetensorsFile& file, const Index& index, const std::vector<std::string>& names,
                 bool may_lack_scope) {
  const std::string& first = names.front();
  std::set<std::string> scopes{""};
  if (may_lack_scope && std::ranges::count(first, '.') > 1) scopes.insert(first.substr(0, first.find('.') + 1));
  std::vector<Shift> best;
  int64_t most = std::ssize(names) / 2 + 1;
  for (const std::string& scope : scopes) {
    const std::string rest = first.substr(scope.size());
    for (const auto& [theirs, spelled] : index) {
      if (!('.' + theirs).ends_with('.' + rest)) continue;
      const Shift shift{scope, theirs.substr(0, theirs.size() - rest.size())};
      const auto is_there = [&](const std::string& name) { return index.contains(shift(name)); };
      const int64_t found = is_there(names[(names.size() - 1) / 2]) ? std::ranges::count_if(names, is_there) : 0;
      if (found > most) best.clear();
      if (found >= most) best.push_back(shift);
      most = std::max(most, found);
    }
    if (best.size() > 1) {
      reject("'{}' holds the model's weights twice, as '{}' and as '{}'; name the scope to load them from", file.name(),
             best[0](first), best[1](first));
    }
    if (!best.empty()) return best[0];
  }
  return {};
}

}  // namespace

std::vector<std::string> spelled_as_in(const SafetensorsFile& file, std::vector<std::string> names,
                                       bool may_lack_scope) {
  if (names.empty()) return names;
  const std::set<std::string> wanted(names.begin(), names.end());
  Index index;
  for (const auto& [name, entry] : file.entries()) {
    if (!name.starts_with(kStatePrefix) && !wanted.contains(name)) index.emplace(plain(name), name);
  }
  std::vector<std::string> plain_names(names.size());
  std::ranges::transform(names, plain_names.begin(), plain);
  const bool in_place = file.entries().contains(names[0]) || index.contains(plain_names[0]);
  const Shift shift = in_place ? Shift() : find_shift(file, index, plain_names, may_lack_scope);
  for (size_t i = 0; i < names.size(); ++i) {
    const auto [first, end] = index.equal_range(shift(plain_names[i]));
    if (first == end || (shift.added.empty() && file.entries().contains(names[i]))) continue;
    if (std::next(first) != end) {
      reject("'{}' holds a weight twice, as '{}' and as '{}'; name the scope to load it from", file.name(),
             first->second, std::next(first)->second);
    }
    names[i] = first->second;
  }
  return names;
}

}  // namespace snug
