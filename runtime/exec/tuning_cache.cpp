#include "snug/runtime/exec/tuning_cache.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <random>

#include "snug/runtime/random.h"

namespace snug::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kPlaces = 8;
constexpr uintmax_t kMostFileBytes = 1 << 26;

std::mutex known_mutex;  // trainers on several threads may share a device

fs::path cache_folder() {
  const auto variable = [](const char* name) { return fs::path(std::getenv(name) ? std::getenv(name) : ""); };
  if (!variable("SNUG_CACHE_DIR").empty()) return variable("SNUG_CACHE_DIR");
  return (variable("XDG_CACHE_HOME").empty() ? variable("HOME") / ".cache" : variable("XDG_CACHE_HOME")) / "snug";
}

// A whole file under a name of its own, until it is given its real one. Its checksum makes a sync needless.
class Draft {
 public:
  Draft(const fs::path& folder, const std::string& text) {
    // Processes in containers, or on other machines, may have the same id.
    path_ = folder / fmt::format("{}-{:08x}.partial", getpid(), std::random_device()());
    fs::create_directories(folder, error_);
    std::ofstream file(path_, std::ios::binary);
    whole_ = static_cast<bool>(file << text << std::flush);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { fs::remove(path_, error_); }

  void replace(const fs::path& target) {
    if (whole_) fs::rename(path_, target, error_);
  }

  /// False only if the name is taken.
  bool claim(const fs::path& target) {
    if (whole_) fs::create_hard_link(path_, target, error_);
    if (whole_ && !error_) return true;
    if (fs::exists(fs::symlink_status(target, error_))) return false;
    replace(target);  // some file systems have no links
    return true;
  }

 private:
  fs::path path_;
  bool whole_ = false;
  std::error_code error_;
};

}  // namespace

TuningCache::TuningCache(std::string setup, const std::string& subfolder)
    : setup_(std::move(setup)), folder_(cache_folder() / subfolder) {}

bool TuningCache::adopt(const std::string& key, const Accept& accept) {
  if (const std::optional<std::string> known = recall(key); known && accept(*known)) return true;
  for (int place = 0; place < kPlaces; ++place) {
    if (offer(key, place, accept)) return true;
  }
  return false;
}

bool TuningCache::publish(const std::string& key, const std::string& choice, const Accept& accept) {
  Draft draft(folder_, to_text(key, choice));
  int place = 0;
  for (; place < kPlaces && !draft.claim(path_of(key, place)); ++place) {
    if (offer(key, place, accept)) return false;
  }
  if (place == kPlaces) draft.replace(path_of(key, 0));
  remember(key, choice);
  return true;
}

std::string TuningCache::find(const std::string& key) {
  if (!recall(key)) remember(key, read(key, 0).value_or(""));
  return *recall(key);
}

void TuningCache::set(const std::string& key, const std::string& value) {
  Draft(folder_, to_text(key, value)).replace(path_of(key, 0));
  remember(key, value);
}

fs::path TuningCache::path_of(const std::string& key, int place) const {
  std::string name = setup_;
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return !std::isalnum(c) && c != '.'; }, '-');
  return folder_ / fmt::format("{}-{:016x}-{}.txt", name, random_key(0, key), place);
}

// The checksum keeps a damaged name, which may hold an algorithm's raw words, from reaching a library.
std::string TuningCache::to_text(const std::string& key, const std::string& value) const {
  const std::string lines = fmt::format("{}\n{}\n{}\n", value, key, setup_);
  return fmt::format("{}{:016x}\n", lines, random_key(0, lines));
}

std::optional<std::string> TuningCache::read(const std::string& key, int place) const {
  const fs::path path = path_of(key, place);
  std::error_code not_a_file;
  const uintmax_t size = fs::file_size(path, not_a_file);
  if (not_a_file || size > kMostFileBytes) return std::nullopt;
  std::string text(size, 0);
  std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text));
  const std::string value = text.substr(0, size - std::min<size_t>(size, to_text(key, "").size()));
  return text == to_text(key, value) ? std::optional(value) : std::nullopt;
}

bool TuningCache::offer(const std::string& key, int place, const Accept& accept) {
  const std::optional<std::string> choice = read(key, place);
  if (!choice || !accept(*choice)) return false;
  remember(key, *choice);
  return true;
}

std::optional<std::string> TuningCache::recall(const std::string& key) const {
  const std::lock_guard lock(known_mutex);
  const auto entry = known_.find(key);
  return entry == known_.end() ? std::nullopt : std::optional(entry->second);
}

void TuningCache::remember(const std::string& key, const std::string& value) {
  const std::lock_guard lock(known_mutex);
  known_[key] = value;
}

}  // namespace snug::cuda
