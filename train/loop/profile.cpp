#include "snug/train/loop/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace snug {
namespace {

struct Row {
  std::string name;
  int launches = 0;
  double ms = 0;
  double ceiling_ms = 0;
  Bytes bytes = 0;

  void add(const OpProfile& launch) {
    ++launches;
    ms += launch.ms;
    ceiling_ms += launch.ceiling_ms;
    bytes += launch.bytes;
  }
};

std::string table(const char* title, const std::vector<Row>& rows) {
  std::string text = fmt::format("{:<56}{:>9}{:>10}{:>12}{:>12}\n", title, "launches", "ms", "moved", "of ceiling");
  for (const Row& row : rows) {
    text += fmt::format("  {:<54}{:>9}{:>10.3f}{:>12}{:>11.0f}%\n", row.name, row.launches, row.ms,
                        format_bytes(row.bytes), 100 * row.ceiling_ms / std::max(row.ms, 1e-9));
  }
  return text;
}

template <typename Key>
std::vector<Row> group(const std::vector<OpProfile>& profile, const Key& key) {
  std::map<std::string, Row> by_name;
  for (const OpProfile& launch : profile) by_name.try_emplace(key(launch), Row{key(launch)}).first->second.add(launch);
  std::vector<Row> rows;
  rows.reserve(by_name.size());
  for (const auto& [name, row] : by_name) rows.push_back(row);
  return rows;
}

}  // namespace

std::string report(const std::vector<OpProfile>& profile) {
  std::vector<Row> kinds = group(profile, [](const OpProfile& launch) { return launch.op; });
  std::sort(kinds.begin(), kinds.end(), [](const Row& a, const Row& b) { return a.ms > b.ms; });
  for (const Row& total : group(profile, [](const OpProfile&) { return "total"; })) kinds.push_back(total);

  std::vector<Row> gaps = group(profile, [](const OpProfile& launch) { return launch.scope + ": " + launch.op; });
  std::sort(gaps.begin(), gaps.end(),
            [](const Row& a, const Row& b) { return a.ms - a.ceiling_ms > b.ms - b.ceiling_ms; });
  gaps.resize(std::min<size_t>(gaps.size(), 10));
  return table("By op", kinds) + '\n' + table("Furthest from the ceiling", gaps);
}

}  // namespace snug
