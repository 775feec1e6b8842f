#pragma once

#include "snug/train/data/images.h"

// Boxes to and from a dense detector such as FCOS, which answers at each location of five grids with strides of 8 to
// 128.
namespace snug {

struct Box {
  float x1 = 0;
  float y1 = 0;
  float x2 = 0;
  float y2 = 0;
  int64_t label = 0;
  float score = 1;

  float area() const { return (x2 - x1) * (y2 - y1); }
};

/// For `Dataset::read`: fills the sample's "labels" and "box_sides" by FCOS's rule from boxes in the pixels of its
/// "inputs". There may be none.
void assign_boxes(std::span<const Box> boxes, const Sample& sample);

/// The defaults are torchvision's.
struct DetectionOptions {
  Resize resize = Resize::pad;  // how the picture was fitted to the input
  float least_score = 0.2F;
  /// Of two boxes of one class whose IoU is above this, only the better is kept.
  float most_overlap = 0.6F;
  int64_t most_boxes = 100;
};

/// One sample's boxes from the outputs "box_scores" and "box_sides" of a model whose "inputs" have the size `input`.
/// They are in the upright picture's own pixels, and the best comes first.
std::vector<Box> detected_boxes(const std::map<std::string, Array>& outputs, int64_t sample, Size2 input, Size2 picture,
                                const DetectionOptions& options = {});

/// Pictures with boxes in COCO's JSON format, which is all checked here. The classes are the categories in the order of
/// their ids. A picture is never cropped, and only `Augment::flip` and `crop` change it, by mirroring.
Data coco_folder(const std::filesystem::path& folder, const ImageOptions& options = {});

}  // namespace snug
