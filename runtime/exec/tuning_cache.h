#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

// Only GPUs are tuned, but nothing here needs CUDA, so every build compiles and tests it.
namespace snug::cuda {

/// What was measured or compiled for one kind of card with one set of libraries, kept under SNUG_CACHE_DIR, else under
/// the user's cache folder. A file that is damaged or cannot be written costs only the time to measure again.
///
/// Any number of processes may share it, with no lock. A key has a short row of files. Its choice is the first usable
/// one, and a new choice takes the first free place with a hard link, which only one process can make.
class TuningCache {
 public:
  /// Whether a stored choice still works. The choice that it last accepted is the one to use.
  using Accept = std::function<bool(const std::string& choice)>;

  explicit TuningCache(std::string setup, const std::string& subfolder = "");

  /// Offers the key's choices, oldest first, until one is accepted.
  bool adopt(const std::string& key, const Accept& accept);
  /// Makes `choice` everyone's. False if another process was quicker, and its choice was accepted instead.
  bool publish(const std::string& key, const std::string& choice, const Accept& accept);

  /// For a figure that changes: the last `set` wins. One cache gives one answer until it sets another.
  std::string find(const std::string& key);
  void set(const std::string& key, const std::string& value);

 private:
  std::filesystem::path path_of(const std::string& key, int place) const;
  std::string to_text(const std::string& key, const std::string& value) const;
  std::optional<std::string> read(const std::string& key, int place) const;
  bool offer(const std::string& key, int place, const Accept& accept);
  std::optional<std::string> recall(const std::string& key) const;
  void remember(const std::string& key, const std::string& value);

  std::string setup_;
  std::filesystem::path folder_;
  std::map<std::string, std::string> known_;  // serves where the folder cannot be written
};

}  // namespace snug::cuda
