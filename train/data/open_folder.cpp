#include "snug/train/data/images.h"
#include "snug/train/data/images/file_list.h"
#include "snug/train/data/images/mask_set.h"
#include "snug/train/data/packed_images.h"

namespace snug {

Data open_folder(const std::filesystem::path& folder, const ImageOptions& options) {
  if (holds_cifar10(folder)) return cifar10(folder, options);
  if (images::holds_masks(folder)) return mask_folder(folder, options);
  if (!holds_idx_files(folder)) return image_folder(folder, options);
  // MNIST's digits come in files of the same names, so only the path tells whether the classes are clothes.
  const bool fashion = images::lower_case(folder.string()).find("fashion") != std::string::npos;
  return fashion ? fashion_mnist(folder) : idx_files(folder);
}

}  // namespace snug
