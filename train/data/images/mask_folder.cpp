#include "snug/runtime/fail.h"
#include "snug/train/data/images/mask_set.h"
#include "snug/train/data/images/parts.h"

namespace snug {
namespace {

namespace fs = std::filesystem;
using images::FileList;
using images::Listing;

struct Folders {
  fs::path pictures, masks;
};

std::optional<Folders> folders_in(const fs::path& folder) {
  const Listing listing(folder);
  const auto pictures = find_folder(listing, {"images"});
  const auto masks = find_folder(listing, {"masks"});
  return pictures && masks ? std::optional(Folders{folder / *pictures, folder / *masks}) : std::nullopt;
}

struct Layout {
  std::optional<Folders> train, validation, test;
};

// The parts lie either above "images" and "masks", or below them.
Layout find_layout(const fs::path& root) {
  const std::optional<Folders> top = folders_in(root);
  const images::Parts parts = find_parts(Listing(top ? top->pictures : root));
  if (!parts.train) return {top};
  const auto part = [&](const std::optional<std::string>& name, bool optional) -> std::optional<Folders> {
    if (!name) return std::nullopt;
    std::optional<Folders> found = top ? Folders{top->pictures / *name, top->masks / *name} : folders_in(root / *name);
    if (found && fs::is_directory(found->masks)) return found;
    if (optional) return std::nullopt;
    reject("'{}' needs both a folder of images and one of masks for '{}'", root.string(), *name);
  };
  const std::optional<Folders> train = part(parts.train, !top);
  // A competition's test pictures have no masks.
  return train ? Layout{train, part(parts.validation, false), part(parts.test, true)} : Layout();
}

FileList list_files(const fs::path& folder) {
  FileList files(folder);
  const Listing listing(folder);
  for (const std::string& name : listing.pictures) files.add(name, 0);
  for (const std::string& name : listing.folders) add_pictures(files, name, 0);
  return files;
}

std::string stem_of(std::string_view name) { return fs::path(name).replace_extension().string(); }

// The files of one part, each of which has a partner.
class Pairs {
 public:
  explicit Pairs(const Folders& folders) : pictures(list_files(folders.pictures)), masks_(list_files(folders.masks)) {
    if (pictures.size() == 0) reject("'{}' holds no images", folders.pictures.string());
    for (int64_t i = 0; i < masks_.size(); ++i) {
      if (const auto [known, fresh] = mask_by_stem_.emplace(stem_of(masks_.name(i)), i); !fresh)
        reject("'{}' and '{}' are masks of one image", masks_.path(known->second).string(), masks_.path(i).string());
    }
    std::vector<bool> used(masks_.size());
    for (int64_t i = 0; i < pictures.size(); ++i) {
      const std::string stem = stem_of(pictures.name(i));
      if (!mask_by_stem_.contains(stem))
        reject("the image '{}' has no mask '{}.png'", pictures.path(i).string(), (folders.masks / stem).string());
      used[mask_by_stem_[stem]] = true;
    }
    for (int64_t i = 0; i < masks_.size(); ++i) {
      if (!used[i]) reject("the mask '{}' has no image in '{}'", masks_.path(i).string(), folders.pictures.string());
    }
  }

  FileList masks_of(const FileList& some) const {
    FileList masks(masks_.root());
    for (int64_t i = 0; i < some.size(); ++i) masks.add(masks_.name(mask_by_stem_.at(stem_of(some.name(i)))), 0);
    return masks;
  }

  FileList pictures;

 private:
  FileList masks_;
  std::map<std::string, int64_t> mask_by_stem_;
};

}  // namespace

bool images::holds_masks(const fs::path& folder) { return find_layout(folder).train.has_value(); }

Data mask_folder(const fs::path& folder, const ImageOptions& options) {
  images::check_options(options);
  const Layout layout = find_layout(folder);
  if (!layout.train) reject("'{}' needs the folders 'images' and 'masks', in it or in its 'train'", folder.string());

  const auto bad_images = images::BadImages::of(options);
  const auto make = [&](const Pairs& pairs, const FileList& pictures, Augment augment) {
    ImageOptions own = options;
    own.augment = augment;
    return std::make_shared<images::MaskSet>(pictures, pairs.masks_of(pictures), own, bad_images);
  };
  Pairs pairs(*layout.train);
  std::shared_ptr<images::MaskSet> held;
  if (!layout.validation && options.val_split > 0) {
    if (pairs.pictures.size() == 1) reject("'{}' has one image, so none can be held out", folder.string());
    held = make(pairs, hold_out(pairs.pictures, options.val_split, options.seed), Augment::none);
  } else if (const std::optional<Folders> part = layout.validation ? layout.validation : layout.test) {
    const Pairs others(*part);
    held = make(others, others.pictures, Augment::none);
  }
  const auto train = make(pairs, pairs.pictures, options.augment);
  if (held) {
    train->include_classes(held->classes());
    held->include_classes(train->classes());
  }
  if (!options.class_names.empty() && train->classes() > std::ssize(options.class_names)) {
    reject("the masks in '{}' hold the class {}, but there are only {} class names", folder.string(),
           train->classes() - 1, options.class_names.size());
  }
  return {train, held};
}

}  // namespace snug
