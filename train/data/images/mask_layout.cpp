#include "snug/train/data/images/mask_layout.h"

#include <algorithm>
#include <tuple>

#include "snug/runtime/fail.h"
#include "snug/train/data/images/parts.h"

namespace snug::images {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  fs::path path;
  FolderName name;
  std::string kin;  // the other words of whichever name tells the content, which its partner's must share
};

// A folder's part and content are told by its own name, as in "train_masks", or one of them by its parent's.
std::vector<Candidate> find_candidates(const Listing& top) {
  std::vector<Candidate> candidates;
  for (const std::string& folder : top.filled) {
    const FolderName outer(folder);
    if (outer.content == Content::unknown && outer.part == Part::none) continue;
    const Listing listing(top.path / folder);
    const bool has_parts = outer.part == Part::none && find_parts(listing).train;
    if (outer.content != Content::unknown && !has_parts) {
      candidates.push_back({listing.path, outer, outer.rest});
      continue;
    }
    for (const std::string& child : listing.filled) {
      const FolderName inner(child);
      if (has_parts ? inner.part == Part::none : inner.content == Content::unknown) continue;
      FolderName both = has_parts ? outer : inner;
      both.part = has_parts ? inner.part : outer.part;
      both.rarity = outer.rarity + inner.rarity;
      candidates.push_back({listing.path / child, both, outer.rest + '/' + inner.rest});
    }
    // As in "train" beside "train_masks".
    if (listing.pictures > 0 && !has_parts) {
      candidates.push_back({listing.path, outer, outer.rest});
      candidates.back().name.content = Content::pictures;
    }
  }
  std::ranges::stable_sort(candidates, {}, [](const Candidate& one) {
    return std::tuple(one.name.rest.size(), one.name.rarity, one.path.native().size());
  });
  return candidates;
}

std::optional<MaskFolders> find_pair(const std::vector<Candidate>& candidates, Part part) {
  for (const Candidate& masks : candidates) {
    if (masks.name.part != part || masks.name.content != Content::masks) continue;
    for (const Candidate& pictures : candidates) {
      if (pictures.name.part == part && pictures.name.content == Content::pictures && pictures.kin == masks.kin)
        return MaskFolders{pictures.path, masks.path};
    }
  }
  return std::nullopt;
}

}  // namespace

MaskLayout find_mask_layout(const fs::path& root) {
  const Listing top(root);
  const std::vector<Candidate> candidates = find_candidates(top);
  std::optional<MaskFolders> train = find_pair(candidates, Part::train);
  if (!train) train = find_pair(candidates, Part::none);
  if (!train) return top.filled.size() == 1 ? find_mask_layout(root / top.filled[0]) : MaskLayout();

  // A competition's test pictures have no masks.
  MaskLayout layout{train, find_pair(candidates, Part::validation), find_pair(candidates, Part::test)};
  for (const Candidate& lone : candidates) {
    if (!layout.validation && lone.name.part == Part::validation)
      reject("'{}' has no partner: a validation part needs both a folder of images and one of masks",
             lone.path.string());
  }
  return layout;
}

}  // namespace snug::images
