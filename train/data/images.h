#pragma once

#include <functional>

#include "snug/train/data/dataset.h"

// Data sets of pictures. They fill the model's "inputs", [channels,height,width], with bytes if it takes bytes, and
// else with floats normalised as `normalize` does.
namespace snug {

/// What is random in training. Held-out data is never augmented, nor is any while it is scored.
enum class Augment : uint8_t {
  none,
  flip,  // mirrored left to right, half of the time
  crop,  // `zoom` and `flip` together
  zoom,  // torchvision's RandomResizedCrop
};

struct ImageOptions {
  Augment augment = Augment::zoom;
  Resize resize = Resize::crop;
  /// The least share of a picture's area that a random crop keeps. torchvision's suits long runs; short ones want more.
  double least_crop = 0.08;
  /// The share of each class to hold out, if there is no validation folder. It follows from the file names and `seed`.
  double val_split = 0;
  uint64_t seed = 0;
  /// The classes in the order of their labels; a class folder of another name is an error. By default, the sorted names
  /// of the folders.
  std::vector<std::string> class_names;
  /// If set, a picture that cannot be read becomes a plain grey one with the ignored label, in place of an InputError.
  /// It is called once for each such file, on a loader's thread, and one call at a time.
  std::function<void(const std::string& message)> on_bad_image;
  /// An earlier split's `ValSplit::cuts`, which keep each picture on its side though files have come or gone.
  std::vector<uint64_t> split_cuts;
  /// For a model that takes floats. One that takes bytes normalises them itself.
  NormalizeOptions normalization;
  /// Each COCO category's label is its id, as for torchvision's trained detectors.
  bool labels_are_ids = false;
};

/// JPEG, PNG, WebP, TIFF, BMP and GIF files at any depth under `folder/CLASS`, or under `folder/train/CLASS` and
/// `folder/val/CLASS`.
Data image_folder(const std::filesystem::path& folder, const ImageOptions& options = {});

/// Pictures under `folder/images`, each with a mask under `folder/masks`, or both under `train` and `val`. A mask's
/// grey levels, palette indices or colours fill "labels", [height,width]. Every mask is read once here, to check it and
/// to find the classes. Only augmentation crops.
Data mask_folder(const std::filesystem::path& folder, const ImageOptions& options = {});

/// The files of CIFAR-10's binary version. Pictures are resized whole, and in place of a random crop are shifted by up
/// to 4 pixels.
Data cifar10(const std::filesystem::path& folder, const ImageOptions& options = {});

/// Whichever the folder holds: IDX files as `fashion_mnist` reads them, CIFAR-10, images with masks, or
/// classes of images.
Data open_folder(const std::filesystem::path& folder, const ImageOptions& options = {});

/// Pictures to predict for, in this order, as `Data::train`. If the model takes "labels", it gets the ignored one.
Data image_files(const std::vector<std::filesystem::path>& files, Resize resize = Resize::crop,
                 const NormalizeOptions& normalization = {});

/// An image file's contents as a model's input: [3,height,width], normalised.
Array prepare_image(std::span<const std::byte> encoded, Size2 size, Resize resize = Resize::crop,
                    const NormalizeOptions& normalization = {});

}  // namespace snug
