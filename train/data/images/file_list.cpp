#include "snug/train/data/images/file_list.h"

#include <algorithm>
#include <functional>

#include "snug/runtime/fail.h"
#include "snug/train/data/class_names.h"
#include "snug/train/data/images/decoder.h"

namespace snug::images {
namespace {

namespace fs = std::filesystem;

bool is_junk(const std::string& name) {
  constexpr std::string_view kJunk[] = {"__macosx", "__pycache__", "@eadir",       "@__thumb",
                                        "#recycle", "lost+found",  "$recycle.bin", "system volume information"};
  return name.starts_with('.') || name.ends_with('~') || std::ranges::count(kJunk, loose_name(name)) > 0;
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

// Hands over each picture's name until `take` says no, and returns the folders that it passed, sorted.
std::vector<std::string> read_folder(const fs::path& folder, const std::function<bool(const std::string&)>& take) {
  std::vector<std::string> folders;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::string name = entry->path().filename().string();
    if (is_junk(name)) continue;
    // A broken link with a picture's name is listed, so that reading it reports it.
    std::error_code broken;
    if (entry->is_directory(broken)) {
      folders.push_back(std::move(name));
    } else if (is_picture(entry->path()) && !take(name)) {
      break;
    }
  }
  if (error) reject("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(folders, {}, [](const std::string& name) { return std::pair(normal_name(name), name); });
  return folders;
}

bool holds_pictures(const fs::path& root, const fs::path& folder) {
  if (leads_back(root, folder)) return false;
  bool found = false;
  const std::vector<std::string> folders = read_folder(root / folder, [&](const std::string& /*name*/) {
    found = true;
    return false;
  });
  return found ||
         std::ranges::any_of(folders, [&](const std::string& name) { return holds_pictures(root, folder / name); });
}

}  // namespace

void FileList::add(std::string_view name, int32_t label) {
  auto* text = static_cast<char*>(names_->allocate(name.size() + 1, 1));
  std::ranges::copy(name, text);
  add({text, static_cast<uint32_t>(name.size()), label});
}

void FileList::add(const Entry& entry) {
  entries_.push_back(entry);
  name_bytes_ += entry.length + 1;
}

void FileList::add_pictures(const std::string& folder, int32_t label) {
  if (!folder.empty() && leads_back(root_, folder)) return;
  const std::string prefix = folder.empty() ? "" : folder + '/';
  const int64_t first = size();
  const std::vector<std::string> folders = read_folder(root_ / folder, [&](const std::string& name) {
    add(prefix + name, label);
    return true;
  });
  sort_from(first);
  for (const std::string& name : folders) add_pictures(prefix + name, label);
}

// Normalising at every comparison is slow, and seldom needed.
void FileList::sort_from(int64_t first) {
  const auto added = entries_.begin() + first;
  const auto normal = [](const Entry& entry) { return normal_name(entry.name()); };
  std::ranges::sort(added, entries_.end(), {}, &Entry::name);
  if (!std::ranges::is_sorted(added, entries_.end(), {}, normal))
    std::ranges::stable_sort(added, entries_.end(), {}, normal);
}

FileList FileList::emptied() const {
  FileList list(root_);
  list.names_ = names_;
  return list;
}

FileList FileList::select(const std::vector<bool>& flags, bool wanted) const {
  FileList list = emptied();
  for (int64_t i = 0; i < size(); ++i) {
    if (flags[i] == wanted) list.add(entries_[i]);
  }
  return list;
}

FileList FileList::select(const std::vector<int64_t>& indices) const {
  FileList list = emptied();
  for (const int64_t index : indices) list.add(entries_[index]);
  return list;
}

Listing::Listing(fs::path folder) : path(std::move(folder)) {
  folders = read_folder(path, [&](const std::string& /*name*/) {
    ++pictures;
    return true;
  });
  std::ranges::copy_if(folders, std::back_inserter(filled),
                       [&](const std::string& name) { return holds_pictures(path, name); });
}

}  // namespace snug::images
