#include <algorithm>
#include <functional>

#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/class_names.h"
#include "snug/train/data/images/mask_layout.h"

namespace snug::images {
namespace {

constexpr int64_t kUnpaired = -1;

FileList list_files(const std::filesystem::path& folder) {
  FileList files(folder);
  files.add_pictures("", 0);
  return files;
}

using KeyOf = std::function<std::string(int64_t index)>;

std::filesystem::path stem_of(const FileList& files, int64_t index) {
  return std::filesystem::path(files.name(index)).replace_extension();
}

KeyOf exact_keys(const FileList& files) {
  return [&files](int64_t index) { return normal_name(stem_of(files, index).native()); };
}

// Names in any case, without what all of them start or end with, such as "img_" or "_mask". A number stays whole.
KeyOf bare_keys(const FileList& files) {
  const auto base_of = [&files](int64_t index) { return loose_name(stem_of(files, index).filename().native()); };
  std::string start = base_of(0);
  std::string end = start;
  for (int64_t index = 1; index < files.size(); ++index) {
    const std::string base = base_of(index);
    start.erase(std::ranges::mismatch(start, base).in1, start.end());
    end.erase(end.begin(), std::mismatch(end.rbegin(), end.rend(), base.rbegin(), base.rend()).first.base());
  }
  constexpr const char* kDigits = "0123456789";
  start.erase(start.find_last_not_of(kDigits) + 1);
  end.erase(0, end.find_first_not_of(kDigits));
  return [&files, base_of, start, end](int64_t index) {
    if (files.size() == 1) return std::string();
    const std::string base = base_of(index);
    const size_t kept = base.size() - std::min(base.size(), start.size() + end.size());
    return loose_name(stem_of(files, index).parent_path().native()) + '/' + base.substr(start.size(), kept);
  };
}

struct Pairing {
  std::vector<int64_t> masks;                         // by picture
  std::optional<std::pair<int64_t, int64_t>> rivals;  // two masks of one name

  int64_t unpaired() const { return std::ranges::count(masks, kUnpaired); }
};

// By their hashes, since the names themselves would take far more memory.
Pairing pair_by(const FileList& pictures, const FileList& masks, KeyOf (*keys)(const FileList&)) {
  const KeyOf picture_key = keys(pictures);
  const KeyOf mask_key = keys(masks);
  using Hashed = std::pair<uint64_t, int64_t>;
  std::vector<Hashed> hashes(masks.size());
  for (int64_t i = 0; i < masks.size(); ++i) hashes[i] = {random_key(0, mask_key(i)), i};
  std::ranges::sort(hashes);
  Pairing pairing{std::vector<int64_t>(pictures.size())};
  if (const auto twin = std::ranges::adjacent_find(hashes, {}, &Hashed::first); twin != hashes.end())
    pairing.rivals = {twin[0].second, twin[1].second};
  for (int64_t i = 0; i < pictures.size(); ++i) {
    const uint64_t hash = random_key(0, picture_key(i));
    const auto found = std::ranges::lower_bound(hashes, hash, {}, &Hashed::first);
    pairing.masks[i] = found == hashes.end() || found->first != hash ? kUnpaired : found->second;
  }
  return pairing;
}

}  // namespace

MaskPairs pair_masks(const MaskFolders& folders) {
  FileList pictures = list_files(folders.pictures);
  const FileList masks = list_files(folders.masks);
  if (pictures.size() == 0 || masks.size() == 0)
    reject("'{}' holds no images", (masks.size() == 0 ? folders.masks : folders.pictures).string());
  Pairing pairing = pair_by(pictures, masks, exact_keys);
  if (pairing.unpaired() > 0) {
    if (Pairing bare = pair_by(pictures, masks, bare_keys); bare.unpaired() < pairing.unpaired())
      pairing = std::move(bare);
  }
  if (pairing.rivals) {
    reject("'{}' and '{}' are masks of one image", masks.path(pairing.rivals->first).string(),
           masks.path(pairing.rivals->second).string());
  }
  std::vector<bool> used(masks.size());
  for (int64_t i = 0; i < pictures.size(); ++i) {
    if (pairing.masks[i] == kUnpaired) {
      reject("the image '{}' has no mask, such as '{}.png'", pictures.path(i).string(),
             (folders.masks / stem_of(pictures, i)).string());
    }
    used[pairing.masks[i]] = true;
  }
  for (int64_t i = 0; i < masks.size(); ++i) {
    if (!used[i]) reject("the mask '{}' has no image in '{}'", masks.path(i).string(), folders.pictures.string());
  }
  return {std::move(pictures), masks.select(pairing.masks)};
}

}  // namespace snug::images
