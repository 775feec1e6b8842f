#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "snug/runtime/bytes.h"

struct zip;

namespace snug::pt2 {

/// Of a graph or an index. The largest language models need a quarter of it.
inline constexpr Bytes kMostJsonBytes = 128_MiB;

/// The zip file. Entries are named from inside its top folder. Threads may share it.
class Archive : public std::enable_shared_from_this<Archive> {
 public:
  /// Each call gives the next bytes.
  using Reader = std::function<void(void* bytes, Bytes count)>;

  /// Throws an InputError that says what else the file is, if it can tell.
  explicit Archive(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  bool has(const std::string& entry) const;
  Bytes size(const std::string& entry) const;
  /// Reading an entry from its start to its end also tests its checksum.
  Reader open(const std::string& entry, Bytes from = 0) const;
  std::string text(const std::string& entry) const;

 private:
  std::string name_;
  std::string top_;
  std::unique_ptr<zip, void (*)(zip*)> zip_;
  mutable std::recursive_mutex mutex_;
};

}  // namespace snug::pt2
