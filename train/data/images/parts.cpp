#include "snug/train/data/images/parts.h"

#include <algorithm>

#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"

namespace snug::images {

std::optional<std::string> find_folder(const Listing& listing, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(listing.folders, name, lower_case);
    if (found != listing.folders.end()) return *found;
  }
  return std::nullopt;
}

Parts find_parts(const Listing& listing) {
  return {find_folder(listing, {"train", "training"}), find_folder(listing, {"val", "valid", "validation"}),
          find_folder(listing, {"test", "testing"})};
}

void check_options(const ImageOptions& options) {
  if (!(options.least_crop > 0 && options.least_crop <= 1))
    reject("the least crop is a share of the area, above 0 and up to 1, not {}", options.least_crop);
  if (!(options.val_split >= 0 && options.val_split < 1))
    reject("the validation split must be at least 0 and below 1, such as 0.1, not {}", options.val_split);
}

// Files are ranked by a hash of their names, so a few more files move few of the others.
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
  files = std::move(kept);
  return held;
}

}  // namespace snug::images
