#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace snug::cuda {

/// What was measured on one kind of card with one set of libraries, kept in a JSON file under SNUG_CACHE_DIR, else
/// under the user's cache folder. A file that is damaged or cannot be written costs only the time to measure again.
class TuningCache {
 public:
  explicit TuningCache(const std::string& setup);

  std::optional<std::string> find(const std::string& key) const;
  void set(const std::string& key, const std::string& value);
  /// Adds the new entries to what the file holds now, since another process may share it.
  void save();

 private:
  using Entries = std::map<std::string, std::string>;
  Entries read_file() const;

  std::filesystem::path path_;
  Entries entries_;
  Entries unsaved_;
};

}  // namespace snug::cuda
