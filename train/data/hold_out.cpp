#include "snug/train/data/hold_out.h"

#include <algorithm>
#include <cmath>

#include "snug/runtime/fail.h"
#include "snug/runtime/random.h"
#include "snug/train/data/class_names.h"

namespace snug {

HeldOut hold_out(int64_t samples, int64_t classes, const std::function<int64_t(int64_t)>& label_of,
                 const std::function<std::string(int64_t)>& name_of, const ImageOptions& options,
                 const std::filesystem::path& source) {
  const auto rank_of = [&](int64_t i) { return random_key(options.seed, normal_name(name_of(i))); };
  HeldOut result{{options.val_split, options.seed, options.split_cuts}, std::vector<bool>(samples)};
  std::vector<uint64_t>& cuts = result.split.cuts;
  if (std::ssize(cuts) != classes) {
    std::vector<std::vector<uint64_t>> ranks(classes);
    for (int64_t i = 0; i < samples; ++i) ranks[label_of(i)].push_back(rank_of(i));
    cuts.clear();
    for (std::vector<uint64_t>& own : ranks) {
      std::ranges::sort(own);
      const int64_t wanted = std::max<int64_t>(1, std::llround(options.val_split * static_cast<double>(own.size())));
      cuts.push_back(own.empty() ? 0 : own[std::min(wanted, std::ssize(own) - 1)]);
    }
  }
  for (int64_t i = 0; i < samples; ++i) result.held[i] = rank_of(i) < cuts[label_of(i)];
  const int64_t taken = std::count(result.held.begin(), result.held.end(), true);
  if (taken == 0) reject("'{}' has too few samples of each class, so none can be held out", source.string());
  if (taken == samples) reject("all the samples that are left in '{}' are held out", source.string());
  return result;
}

void check_options(const ImageOptions& options) {
  if (!(options.least_crop > 0 && options.least_crop <= 1))
    reject("the least crop is a share of the area, above 0 and up to 1, not {}", options.least_crop);
  if (!(options.val_split >= 0 && options.val_split < 1))
    reject("the validation split must be at least 0 and below 1, such as 0.1, not {}", options.val_split);
}

}  // namespace snug
