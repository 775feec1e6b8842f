#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/images/image_set.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using images::FileList;
using images::Listing;

// The first of these names that a folder has, in any case.
std::optional<std::string> find_folder(const Listing& listing, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(listing.folders, name, images::lower_case);
    if (found != listing.folders.end()) return *found;
  }
  return std::nullopt;
}

// The pictures of each class folder. If there are no `names` yet, the folders that hold any become the names.
FileList list_classes(const fs::path& root, std::vector<std::string>& names) {
  constexpr ptrdiff_t kNamesShown = 10;
  std::map<std::string, int32_t> labels;
  for (size_t i = 0; i < names.size(); ++i) labels.emplace(names[i], i);
  FileList files(root);
  for (const std::string& folder : Listing(root).folders) {
    const auto known = labels.find(folder);
    const int64_t before = files.size();
    add_pictures(files, folder, known == labels.end() ? static_cast<int32_t>(names.size()) : known->second);
    if (files.size() == before || known != labels.end()) continue;
    if (!labels.empty()) {
      reject("'{}' is not one of the {} classes ({}{}); rename or remove the folder", (root / folder).string(),
             names.size(), fmt::join(names.begin(), names.begin() + std::min(kNamesShown, std::ssize(names)), ", "),
             std::ssize(names) > kNamesShown ? ", ..." : "");
    }
    names.push_back(folder);
  }
  return files;
}

[[noreturn]] void refuse_no_classes(const fs::path& folder) {
  const std::string example = (folder / "cat" / "1.jpg").string();
  if (Listing(folder).pictures.empty())
    reject("'{}' holds no images; it needs a folder of them for each class, as in '{}'", folder.string(), example);
  reject("'{}' holds images but no class folders; move each into a folder named for its class, as in '{}'",
         folder.string(), example);
}

// Takes out a share of each class: at least one picture, and never all. Files are ranked by a hash of their names, so a
// few more files move few of the others.
FileList hold_out(FileList& files, double share, uint64_t seed) {
  FileList kept(files.root());
  FileList held(files.root());
  for (int64_t begin = 0, end = 0; begin < files.size(); begin = end) {
    while (end < files.size() && files.label(end) == files.label(begin)) ++end;
    const auto rank = [&](int64_t i) { return std::pair(random_key(seed, files.name(i)), i); };
    std::vector<std::pair<uint64_t, int64_t>> ranks;
    for (int64_t i = begin; i < end; ++i) ranks.push_back(rank(i));
    const int64_t wanted = std::max<int64_t>(1, std::llround(share * static_cast<double>(end - begin)));
    const auto first_kept = ranks.begin() + std::min(wanted, end - begin - 1);
    std::ranges::nth_element(ranks, first_kept);
    for (int64_t i = begin; i < end; ++i) (rank(i) < *first_kept ? held : kept).add(files.name(i), files.label(i));
  }
  if (held.size() == 0) reject("'{}' has one image of each class, so none can be held out", files.root().string());
  files = std::move(kept);
  return held;
}

}  // namespace

Data image_folder(const fs::path& folder, const ImageOptions& options) {
  if (!(options.least_crop > 0 && options.least_crop <= 1))
    reject("the least crop is a share of the area, above 0 and up to 1, not {}", options.least_crop);
  if (!(options.val_split >= 0 && options.val_split < 1))
    reject("the validation split must be at least 0 and below 1, such as 0.1, not {}", options.val_split);
  const Listing top(folder);
  const auto train = find_folder(top, {"train", "training"});
  const auto validation = find_folder(top, {"val", "valid", "validation"});
  const auto test = find_folder(top, {"test", "testing"});
  // Beside "bus" and "car", a folder of pictures named "train" is a class.
  const bool parts =
      train && (validation || test || top.folders.size() == 1 || Listing(folder / *train).pictures.empty());

  std::vector<std::string> names = options.class_names;
  FileList files = list_classes(parts ? folder / *train : folder, names);
  if (files.size() == 0) refuse_no_classes(files.root());
  FileList held = parts && validation ? list_classes(folder / *validation, names) : FileList();
  if (held.size() == 0 && options.val_split > 0) held = hold_out(files, options.val_split, options.seed);
  if (held.size() == 0 && parts && validation) refuse_no_classes(held.root());
  if (held.size() == 0 && parts && test) {
    // A competition's test pictures have no classes, though they may lie in a folder such as "images".
    const auto is_class = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
    if (std::ranges::any_of(Listing(folder / *test).folders, is_class)) held = list_classes(folder / *test, names);
  }

  const auto bad_images = options.on_bad_image ? std::make_shared<images::BadImages>(options.on_bad_image) : nullptr;
  const auto make = [&](FileList& list, Augment augment) -> std::shared_ptr<const Dataset> {
    if (list.size() == 0) return nullptr;
    return std::make_shared<images::ImageSet>(
        std::move(list), names, images::Transform{augment, options.resize, options.least_crop}, bad_images);
  };
  return {make(files, options.augment), make(held, Augment::none)};
}

}  // namespace snug
