#include "snug/runtime/fail.h"
#include "snug/train/data/boxes/coco_file.h"
#include "snug/train/data/class_names.h"
#include "snug/train/data/images.h"
#include "snug/train/data/images/mask_layout.h"
#include "snug/train/data/packed_images.h"

namespace snug {

Data open_folder(const std::filesystem::path& folder, const ImageOptions& options) {
  constexpr int kMostWrappers = 4;  // such as an archive's own folder, or torchvision's "MNIST/raw"
  std::filesystem::path inner = folder;
  for (int depth = 0; depth <= kMostWrappers; ++depth) {
    if (holds_cifar10(inner)) return cifar10(inner, options);
    if (holds_idx_files(inner)) {
      // MNIST's digits come in files of the same names, so only the path tells whether the classes are clothes.
      const bool fashion = loose_name(inner.string()).find("fashion") != std::string::npos;
      return fashion ? fashion_mnist(options, inner) : idx_files(inner, options);
    }
    const images::Listing listing(inner);
    if (listing.folders.size() != 1) break;
    inner /= listing.folders[0];
  }
  try {
    return images::find_mask_layout(folder).train ? mask_folder(folder, options) : image_folder(folder, options);
  } catch (const InputError& error) {
    if (!CocoLayout(folder).exists()) throw;
    reject("{}. Its COCO file is for a detector such as fcos_resnet50_fpn", error.what());
  }
}

}  // namespace snug
