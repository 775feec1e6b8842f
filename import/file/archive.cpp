#include "snug/import/file/archive.h"

#include <zip.h>

#include <algorithm>
#include <vector>

#include "snug/runtime/fail.h"
#include "snug/runtime/text.h"

namespace snug::pt2 {

Archive::Archive(const std::filesystem::path& path) : name_(path.string()), zip_(nullptr, zip_discard) {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error))
    reject("cannot open '{}': {}", name_, error ? error.message() : "it is not a file");
  int code = 0;
  zip_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (code == ZIP_ER_OPEN) reject("cannot open '{}' for reading", name_);
  if (!zip_) reject("'{}' is not a .pt2 file, or is cut short or damaged: it is no whole zip archive", name_);

  constexpr std::string_view kMark = "archive_format";
  const char* other = "it was not written by torch.export.save";
  for (int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
    const char* listed = zip_get_name(zip_.get(), index, ZIP_FL_ENC_RAW);
    const std::string_view entry = listed ? listed : "";
    const size_t top = entry.rfind('/') + 1;
    if (entry.substr(top) == kMark) {
      top_ = entry.substr(0, top);
      if (has("byteorder") && text("byteorder") != "little") reject("'{}' is not little-endian", name_);
      return;
    }
    if (entry.ends_with("data.pkl"))
      other = "it is a pickle from torch.save or TorchScript, which snug never reads; use torch.export.save";
    if (entry.ends_with("serialized_exported_program.json"))
      other = "an old PyTorch wrote it, which pickled the weights; export it again with PyTorch 2.9 or later";
  }
  reject("cannot import '{}': {}", name_, other);
}

bool Archive::has(const std::string& entry) const {
  const std::lock_guard lock(mutex_);
  return zip_name_locate(zip_.get(), (top_ + entry).c_str(), ZIP_FL_ENC_RAW) >= 0;
}

Bytes Archive::size(const std::string& entry) const {
  const std::lock_guard lock(mutex_);
  zip_stat_t stat;
  if (zip_stat(zip_.get(), (top_ + entry).c_str(), ZIP_FL_ENC_RAW, &stat) != 0)
    reject("'{}' is damaged: it lacks {}", name_, printable(entry));
  return static_cast<Bytes>(std::min<uint64_t>(stat.size, INT64_MAX));
}

Archive::Reader Archive::open(const std::string& entry, Bytes from) const {
  const std::lock_guard lock(mutex_);
  const auto self = weak_from_this().lock();  // a reader keeps the file open
  Bytes left = size(entry);
  zip_file_t* opened = zip_fopen(zip_.get(), (top_ + entry).c_str(), ZIP_FL_ENC_RAW);
  if (!opened) reject("'{}': cannot read {}: {}", name_, printable(entry), zip_strerror(zip_.get()));
  const std::shared_ptr<zip_file_t> file(opened, [this, self](zip_file_t* done) {
    const std::lock_guard closing(mutex_);
    zip_fclose(done);
  });
  Reader reader = [this, file, entry, left](void* bytes, Bytes count) mutable {
    const std::lock_guard reading(mutex_);
    left -= count;
    char past_the_end = 0;
    if (zip_fread(file.get(), bytes, count) != count || (left == 0 && zip_fread(file.get(), &past_the_end, 1) != 0))
      reject("'{}' is damaged: {} is cut short or fails its checksum", name_, printable(entry));
  };
  // A compressed entry cannot seek.
  for (std::vector<char> skipped(std::min(from, 1_MiB)); from > 0; from -= std::ssize(skipped))
    reader(skipped.data(), std::min(from, std::ssize(skipped)));
  return reader;
}

std::string Archive::text(const std::string& entry) const {
  const Bytes bytes = size(entry);
  if (bytes > kMostJsonBytes) {
    reject("'{}' is too large: {} has {}, and the limit is {}", name_, printable(entry), format_bytes(bytes),
           format_bytes(kMostJsonBytes));
  }
  std::string content(bytes, '\0');
  open(entry)(content.data(), bytes);
  return content;
}

}  // namespace snug::pt2
