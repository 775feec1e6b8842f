#include "snug/runtime/cuda/tuning_cache.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/error.h"

namespace snug::cuda {
namespace {

namespace fs = std::filesystem;

fs::path cache_folder() {
  const auto variable = [](const char* name) { return fs::path(std::getenv(name) ? std::getenv(name) : ""); };
  if (!variable("SNUG_CACHE_DIR").empty()) return variable("SNUG_CACHE_DIR");
  return (variable("XDG_CACHE_HOME").empty() ? variable("HOME") / ".cache" : variable("XDG_CACHE_HOME")) / "snug";
}

}  // namespace

TuningCache::TuningCache(const std::string& setup) {
  std::string name = setup;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return !std::isalnum(c) && c != '.'; }, '-');
  path_ = cache_folder() / (name + ".json");
  entries_ = read_file();
}

std::optional<std::string> TuningCache::find(const std::string& key) const {
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? std::nullopt : std::optional(entry->second);
}

void TuningCache::set(const std::string& key, const std::string& value) { entries_[key] = unsaved_[key] = value; }

void TuningCache::save() {
  if (unsaved_.empty()) return;
  Entries merged = std::exchange(unsaved_, {});
  merged.merge(read_file());
  const std::string text = nlohmann::json(merged).dump(1);
  std::error_code ignored;
  fs::create_directories(path_.parent_path(), ignored);
  try {
    AtomicFile(path_).commit(text);
  } catch (const Error&) {
    return;  // this process still has its entries
  }
}

TuningCache::Entries TuningCache::read_file() const {
  try {
    return nlohmann::json::parse(std::ifstream(path_)).get<Entries>();
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace snug::cuda
