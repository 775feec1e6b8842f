#pragma once

#include "snug/train/data/boxes.h"

namespace snug {

/// The input and the output that hold each location's distances to a box's left, top, right and bottom, in units of its
/// grid's stride.
inline constexpr const char* kBoxSides = "box_sides";
inline constexpr const char* kBoxScores = "box_scores";

bool takes_boxes(const std::vector<Field>& fields);
/// The height and width of "inputs". Throws InputError unless the other two fields are the targets for that size.
Size2 detector_input(const std::vector<Field>& fields);

/// The area that they share.
float overlap(const Box& a, const Box& b);

}  // namespace snug
