#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/image_set.h"
#include "snug/train/data/images/parts.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using images::FileList;
using images::Listing;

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

}  // namespace

Data image_folder(const fs::path& folder, const ImageOptions& options) {
  images::check_options(options);
  const Listing top(folder);
  const auto [train, validation, test] = images::find_parts(top);
  // Beside "bus" and "car", a folder of pictures named "train" is a class.
  const bool parts =
      train && (validation || test || top.folders.size() == 1 || Listing(folder / *train).pictures.empty());

  std::vector<std::string> names = options.class_names;
  FileList files = list_classes(parts ? folder / *train : folder, names);
  if (files.size() == 0) refuse_no_classes(files.root());
  FileList held = parts && validation ? list_classes(folder / *validation, names) : FileList();
  if (held.size() == 0 && options.val_split > 0) {
    held = hold_out(files, options.val_split, options.seed);
    if (held.size() == 0) reject("'{}' has one image of each class, so none can be held out", files.root().string());
  }
  if (held.size() == 0 && parts && validation) refuse_no_classes(held.root());
  if (held.size() == 0 && parts && test) {
    // A competition's test pictures have no classes, though they may lie in a folder such as "images".
    const auto is_class = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
    if (std::ranges::any_of(Listing(folder / *test).folders, is_class)) held = list_classes(folder / *test, names);
  }

  const auto bad_images = images::BadImages::of(options);
  const auto make = [&](FileList& list, Augment augment) -> std::shared_ptr<const Dataset> {
    if (list.size() == 0) return nullptr;
    return std::make_shared<images::ImageSet>(
        std::move(list), names, images::Transform{augment, options.resize, options.least_crop}, bad_images);
  };
  return {make(files, options.augment), make(held, Augment::none)};
}

}  // namespace snug
