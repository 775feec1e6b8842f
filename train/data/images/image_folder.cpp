#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/train/data/class_names.h"
#include "snug/train/data/hold_out.h"
#include "snug/train/data/images/image_set.h"
#include "snug/train/data/images/parts.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using images::FileList;
using images::Listing;

std::string first_few(const std::vector<std::string>& names) {
  constexpr ptrdiff_t kShown = 10;
  return fmt::format("{}{}", fmt::join(names.begin(), names.begin() + std::min(kShown, std::ssize(names)), ", "),
                     std::ssize(names) > kShown ? ", ..." : "");
}

// Finds a folder's class by its name in either Unicode form, and else in any case if that leaves only one.
class Classes {
 public:
  explicit Classes(const std::vector<std::string>& given) {
    for (const std::string& name : given) add(name);
  }

  void add(const std::string& name) {
    exact_.emplace(normal_name(name), names.size());
    loose_.emplace(loose_name(name), names.size());
    names.push_back(name);
  }
  std::optional<int32_t> find(const std::string& folder) const {
    if (const auto exact = exact_.find(normal_name(folder)); exact != exact_.end()) return exact->second;
    if (loose_.count(loose_name(folder)) == 1) return loose_.find(loose_name(folder))->second;
    return std::nullopt;
  }
  bool any_in(const Listing& listing) const {
    return std::ranges::any_of(listing.filled, [&](const std::string& folder) { return find(folder).has_value(); });
  }

  std::vector<std::string> names;

 private:
  std::map<std::string, int32_t> exact_;
  std::multimap<std::string, int32_t> loose_;
};

// The one folder that an archive unpacks to, which is no class.
std::optional<Listing> wrapped_in(const Listing& listing, const Classes& classes) {
  if (listing.filled.size() != 1 || classes.any_in(listing)) return std::nullopt;
  Listing inner(listing.path / listing.filled[0]);
  return inner.is_nested() && listing.pictures <= std::ssize(inner.filled) ? std::optional(std::move(inner))
                                                                           : std::nullopt;
}

Listing unwrap(const fs::path& folder, const Classes& classes) {
  Listing listing(folder);
  while (std::optional<Listing> inner = wrapped_in(listing, classes)) listing = *std::move(inner);
  return listing;
}

[[noreturn]] void refuse_no_classes(const Listing& listing) {
  const std::string example = (listing.path / "cat" / "1.jpg").string();
  if (listing.pictures == 0) {
    reject("'{}' holds no images; it needs a folder of them for each class, as in '{}'", listing.path.string(),
           example);
  }
  reject("'{}' holds images but no class folders{}; move each into a folder named for its class, as in '{}'",
         listing.path.string(), listing.filled.empty() ? "" : " for most of them", example);
}

using PartName = std::optional<std::string> images::Parts::*;

// The pictures of each class folder, or of one part within each. If there are no classes yet, the folders become them.
FileList list_classes(const Listing& listing, Classes& classes, PartName within = nullptr) {
  if (classes.names.empty()) {
    for (const std::string& folder : listing.filled) {
      if (classes.names.empty() || !same_class_name(folder, classes.names.back())) classes.add(normal_name(folder));
    }
  }
  FileList files(listing.path);
  for (const std::string& folder : listing.filled) {
    const std::optional<int32_t> label = classes.find(folder);
    if (!label) {
      reject("'{}' is not one of the {} classes ({}); rename or remove the folder", (listing.path / folder).string(),
             classes.names.size(), first_few(classes.names));
    }
    if (!within) {
      files.add_pictures(folder, *label);
    } else if (const std::optional<std::string> part = find_parts(Listing(listing.path / folder)).*within) {
      files.add_pictures(folder + '/' + *part, *label);
    }
  }
  if (files.size() == 0 || files.size() < listing.pictures) refuse_no_classes(listing);
  return files;
}

// Whether folders with the names of parts are parts. Beside "bus" and "car", "train" can be a class.
bool are_parts(const Listing& top, const images::Parts& parts, const Classes& classes) {
  if (!parts.train) {
    for (const std::optional<std::string>& name : {parts.validation, parts.test}) {
      if (!name || classes.find(*name) || top.filled.size() == 1 || !Listing(top.path / *name).is_nested()) continue;
      reject("'{}' has the part '{}', but none named 'train'; rename a folder, or name the one that holds the classes",
             top.path.string(), *name);
    }
    return false;
  }
  if (parts.others.empty()) return true;
  if (std::ranges::all_of(top.filled, [&](const std::string& name) { return classes.find(name).has_value(); }))
    return false;
  const Listing train = unwrap(top.path / *parts.train, classes);
  const bool alone = !parts.validation && !parts.test;
  if (alone && !train.is_nested()) return false;
  if (!train.is_nested()) return true;
  const Classes own(train.filled);
  for (const std::optional<std::string>& name : {parts.validation, parts.test}) {
    if (name && own.any_in(unwrap(top.path / *name, own))) return true;
  }
  reject(
      "'{}' could be the training part, or a class beside {}. If it is the part, move those away or name a held-out "
      "one 'val'; if it is a class, move all the classes into a new folder 'train'",
      (top.path / *parts.train).string(), first_few(parts.others));
}

struct Layout {
  Listing train;
  std::optional<fs::path> validation, test;
  bool parts_in_classes = false;
};

// As in "cat/train" and "cat/test". The held-out parts then lie under the same top folder.
std::optional<Layout> find_parts_in_classes(const Listing& top) {
  Layout layout{top, {}, {}, true};
  for (const std::string& folder : top.filled) {
    const Listing listing(top.path / folder);
    const images::Parts parts = find_parts(listing);
    if (!parts.train || !parts.others.empty() || !listing.is_nested()) return std::nullopt;
    if (parts.validation) layout.validation = top.path;
    if (parts.test) layout.test = top.path;
  }
  return layout.validation || layout.test ? std::optional(layout) : std::nullopt;
}

Layout find_layout(const Listing& top, const Classes& classes) {
  const images::Parts parts = find_parts(top);
  if (are_parts(top, parts, classes)) {
    const auto path = [&](const std::optional<std::string>& name) {
      return name ? std::optional(top.path / *name) : std::nullopt;
    };
    return {unwrap(top.path / parts.train.value_or(""), classes), path(parts.validation), path(parts.test)};
  }
  if (const std::optional<Listing> inner = wrapped_in(top, classes)) return find_layout(*inner, classes);
  return find_parts_in_classes(top).value_or(Layout{top});
}

}  // namespace

Data image_folder(const fs::path& folder, const ImageOptions& options) {
  check_options(options);
  Classes classes(options.class_names);
  const Layout layout = find_layout(Listing(folder), classes);
  const auto within = [&](PartName part) { return layout.parts_in_classes ? part : nullptr; };
  FileList files = list_classes(layout.train, classes, within(&images::Parts::train));

  const auto bad_images = images::BadImages::of(options);
  const auto make = [&](FileList list, Augment augment, ValSplit split = {}) {
    return std::make_shared<images::ImageSet>(
        std::move(list), classes.names,
        images::Transform{augment, options.resize, options.least_crop, options.normalization}, bad_images,
        std::move(split));
  };
  const auto with = [&](const Listing& held, bool is_test) -> Data {
    FileList others = list_classes(held, classes, within(is_test ? &images::Parts::test : &images::Parts::validation));
    return {make(std::move(files), options.augment), make(std::move(others), Augment::none), is_test};
  };
  if (layout.validation) {
    const Listing held = unwrap(*layout.validation, classes);
    if (!held.filled.empty() || options.val_split == 0) return with(held, false);
  }
  if (options.val_split > 0) {
    const HeldOut out = hold_out(
        files.size(), std::ssize(classes.names), [&](int64_t i) { return files.label(i); },
        [&](int64_t i) { return std::string(files.name(i)); }, options, files.root());
    return {make(files.select(out.held, false), options.augment, out.split),
            make(files.select(out.held, true), Augment::none)};
  }
  if (layout.test) {
    // A competition's test pictures have no classes, though they may lie in a folder such as "images".
    if (const Listing held = unwrap(*layout.test, classes); classes.any_in(held)) return with(held, true);
  }
  return {make(std::move(files), options.augment)};
}

}  // namespace snug
