#include "snug/train/data/images/file_list.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/picture.h"

namespace snug::images {
namespace {

namespace fs = std::filesystem;

bool is_junk(const std::string& name) {
  constexpr std::string_view kJunk[] = {"__MACOSX",   "__pycache__",  "@eaDir",
                                        "lost+found", "$RECYCLE.BIN", "System Volume Information"};
  return name.starts_with('.') || name.ends_with('~') || std::ranges::count(kJunk, name) > 0;
}

// A link to a folder that the walk is already in would repeat it for ever, or put every class into one.
bool leads_back(const fs::path& root, const fs::path& folder) {
  if (!fs::is_symlink(root / folder)) return false;
  const fs::path target = fs::canonical(root / folder);
  for (fs::path above = folder.parent_path();; above = above.parent_path()) {
    if (std::ranges::mismatch(target, fs::canonical(root / above)).in1 == target.end()) return true;
    if (above.empty()) return false;
  }
}

}  // namespace

void FileList::add(std::string_view name, int32_t label) {
  names_ += name;
  starts_.push_back(names_.size());
  labels_.push_back(label);
}

void FileList::shrink_to_fit() {
  names_.shrink_to_fit();
  starts_.shrink_to_fit();
  labels_.shrink_to_fit();
}

std::string_view FileList::name(int64_t index) const {
  return std::string_view(names_).substr(starts_[index], starts_[index + 1] - starts_[index]);
}

Listing::Listing(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename().string();
    if (is_junk(name)) continue;
    // A broken link with a picture's name is listed, so that reading it reports it.
    std::error_code broken;
    if (entry->is_directory(broken)) {
      folders.push_back(std::move(name));
    } else if (is_picture(entry->path())) {
      pictures.push_back(std::move(name));
    }
  }
  if (error) reject("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(folders);
  std::ranges::sort(pictures);
}

void add_pictures(FileList& files, const std::string& folder, int32_t label) {
  const Listing listing(files.root() / folder);
  if (leads_back(files.root(), folder)) return;
  const std::string prefix = folder + '/';
  for (const std::string& name : listing.pictures) files.add(prefix + name, label);
  for (const std::string& name : listing.folders) add_pictures(files, prefix + name, label);
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

}  // namespace snug::images
