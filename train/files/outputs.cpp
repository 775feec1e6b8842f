#include "snug/train/files/outputs.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "snug/runtime/atomic_file.h"
#include "snug/runtime/fail.h"

namespace snug {
namespace {

namespace fs = std::filesystem;

using FileId = std::pair<dev_t, ino_t>;

std::optional<FileId> id_of(const fs::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(FileId(status.st_dev, status.st_ino)) : std::nullopt;
}

bool is_open_as(const fs::path& path, const OutputFile& file) {
  struct stat status {};
  return fstat(file.descriptor(), &status) == 0 && id_of(path) == FileId(status.st_dev, status.st_ino);
}

}  // namespace

// The lock is on a file of its own, as the output is replaced at each save.
OutputClaim::Lock::Lock(const fs::path& output) {
  const fs::path real = real_path(output);
  path_ = real.parent_path() / ('.' + real.filename().string() + ".lock");
  // A holder deletes the file before it lets go, and then a lock on that one means nothing.
  while (!file_ || !is_open_as(path_, *file_)) {
    // Some network file systems have no locks, and a run there goes on without.
    if (flock(file_.emplace(path_, 0, output.string()).descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      reject("'{}' is in use by another run; wait for it to end, or name another file", output.string());
  }
}

OutputClaim::Lock::~Lock() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

OutputClaim::OutputClaim(const Paths& outputs) {
  std::set<fs::path> seen;
  for (const fs::path& path : outputs) {
    if (path.empty()) continue;
    if (!seen.insert(real_path(path)).second) reject("'{}' is named for two of the run's files", path.string());
    if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_regular_file(path, ignored))
      reject("cannot write '{}': it is not a file", path.string());
    locks_.emplace_back(path);
    const AtomicFile writable(path);
  }
}

void spare_inputs(const Paths& outputs, const Paths& inputs, const Data& data) {
  std::map<FileId, fs::path> existing;
  for (const fs::path& output : outputs) {
    if (const auto id = id_of(output)) existing[*id] = output;
  }
  if (existing.empty()) return;
  const auto spare = [&](const fs::path& input) {
    if (const auto id = id_of(input); id && existing.contains(*id))
      reject("cannot write '{}': that would replace the input '{}'", existing[*id].string(), input.string());
  };
  for (const fs::path& input : inputs) spare(input);
  for (const auto& part : {data.train, data.held_out}) {
    if (part) part->for_each_file(spare);
  }
}

void check_room(const std::vector<std::pair<fs::path, Bytes>>& needs) {
  std::map<dev_t, Bytes> by_disk;
  for (const auto& [path, bytes] : needs) {
    if (path.empty()) continue;
    const fs::path folder = real_path(path).parent_path();
    const Bytes needed = by_disk[id_of(folder).value_or(FileId()).first] += bytes;
    std::error_code unknown;
    const fs::space_info space = fs::space(folder, unknown);
    // A file system that is not a disk may give no size.
    if (!unknown && space.capacity > 0 && space.available < static_cast<uintmax_t>(needed)) {
      reject("no space to write '{}': saving the run takes up to {} on its disk, and {} are free", path.string(),
             format_bytes(needed), format_bytes(static_cast<Bytes>(space.available)));
    }
  }
}

void write_copy(const fs::path& path, const InputFile& source) {
  AtomicFile copy(path);
  std::vector<std::byte> buffer;
  for (Bytes at = 0; at < source.size(); at += std::ssize(buffer)) {
    buffer.resize(std::min(1_MiB, source.size() - at));
    source.read(at, buffer);
    copy.write(buffer);
  }
  copy.commit();
}

fs::path aside_from(const fs::path& path, int64_t number) {
  if (number == 0) return path;
  const fs::path file = fs::is_symlink(path) ? real_path(path) : path;
  return file.parent_path() / fmt::format("{}.unfinished{}{}", file.stem().string(),
                                          number == 1 ? "" : fmt::format("-{}", number), file.extension().string());
}

int64_t first_free_aside(const fs::path& path) {
  for (int64_t number = 0;; ++number) {
    const fs::path place = aside_from(path, number);
    if (std::error_code ignored; !fs::exists(place, ignored) || (fs::is_regular_file(place) && fs::is_empty(place)))
      return number;
  }
}

}  // namespace snug
