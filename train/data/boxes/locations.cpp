#include "snug/train/data/boxes/locations.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "snug/runtime/arithmetic.h"
#include "snug/runtime/fail.h"
#include "snug/train/data/images/view.h"

namespace snug {
namespace {

struct Grid {
  float unit = 0;  // the nominal stride
  Size2 cells;
  Size2 spacing;  // torchvision's, which is less where the stride does not divide the side
  int64_t first = 0;

  int64_t end() const { return first + cells.height * cells.width; }
  float x_of(int64_t column) const { return static_cast<float>(column * spacing.width); }
  float y_of(int64_t row) const { return static_cast<float>(row * spacing.height); }
};
using Grids = std::array<Grid, 5>;

Grids grids_for(Size2 input) {
  const Size2 padded{round_up(input.height, 32), round_up(input.width, 32)};
  Grids grids;
  int64_t stride = 8;
  int64_t first = 0;
  for (Grid& grid : grids) {
    const Size2 cells{ceil_div(padded.height, stride), ceil_div(padded.width, stride)};
    grid = {static_cast<float>(stride), cells, {padded.height / cells.height, padded.width / cells.width}, first};
    first = grid.end();
    stride *= 2;
  }
  return grids;
}

// The cells along one axis whose places are less than 1.5 strides from the middle of `low` and `high`.
std::vector<int64_t> cells_near(float low, float high, float unit, int64_t spacing, int64_t count) {
  std::vector<int64_t> cells;
  for (int64_t cell = 0; cell < count; ++cell) {
    if (std::abs(static_cast<float>(cell * spacing) - (low + high) / 2) < 1.5F * unit) cells.push_back(cell);
  }
  return cells;
}

void keep_best(std::vector<Box>& boxes, size_t most) {
  std::ranges::stable_sort(boxes, std::greater(), &Box::score);
  boxes.resize(std::min(boxes.size(), most));
}

// `scores` are [classes,locations], and `sides` [4,locations].
std::vector<Box> candidates_on(const Grid& grid, std::span<const float> scores, std::span<const float> sides,
                               float least_score) {
  constexpr size_t kMost = 1000;
  const int64_t locations = std::ssize(sides) / 4;
  std::vector<Box> boxes;
  for (int64_t label = 0; label < std::ssize(scores) / locations; ++label) {
    for (int64_t at = grid.first; at < grid.end(); ++at) {
      const float score = scores[label * locations + at];
      if (std::isnan(score))
        fail("the boxes' scores are not finite: the model has diverged, or overflows in this precision");
      if (score <= least_score) continue;
      const float x = grid.x_of((at - grid.first) % grid.cells.width);
      const float y = grid.y_of((at - grid.first) / grid.cells.width);
      const auto side = [&](int index) { return sides[index * locations + at] * grid.unit; };
      boxes.push_back({x - side(0), y - side(1), x + side(2), y + side(3), label, score});
      if (boxes.size() < 4 * kMost) continue;
      keep_best(boxes, kMost);
      least_score = boxes.back().score;
    }
  }
  keep_best(boxes, kMost);
  return boxes;
}

}  // namespace

bool takes_boxes(const std::vector<Field>& fields) { return std::ranges::count(fields, kBoxSides, &Field::name) > 0; }

Size2 detector_input(const std::vector<Field>& fields) {
  const auto shape_of = [&](const char* name) {
    const auto field = std::ranges::find(fields, name, &Field::name);
    return field == fields.end() ? Shape() : field->sample_shape;
  };
  const Shape inputs = shape_of("inputs");
  if (inputs.size() != 3 || !takes_boxes(fields))
    reject("the data holds pictures with boxes, so it needs a detector such as fcos_resnet50_fpn");
  const int64_t locations = grids_for({inputs[1], inputs[2]}).back().end();
  if (shape_of("labels") != Shape{locations} || shape_of(kBoxSides) != Shape{4, locations}) {
    reject("a detector whose 'inputs' are {0} needs 'labels' of [{1}] and '{2}' of [4,{1}]", to_string(inputs),
           locations, kBoxSides);
  }
  return {inputs[1], inputs[2]};
}

float overlap(const Box& a, const Box& b) {
  return std::max(0.F, std::min(a.x2, b.x2) - std::max(a.x1, b.x1)) *
         std::max(0.F, std::min(a.y2, b.y2) - std::max(a.y1, b.y1));
}

// A location near a box's centre learns it if the furthest side is 4 to 8 strides away, or beyond that on the two outer
// grids. Of several boxes it learns the smallest.
void assign_boxes(std::span<const Box> boxes, const Sample& sample) {
  const Grids grids = grids_for(detector_input(sample.fields()));
  const std::span<int64_t> labels = sample.integers("labels");
  const std::span<float> sides = sample.floats(kBoxSides);
  const int64_t background = sample.field("labels").ignored_label;
  std::ranges::fill(labels, background);
  std::vector<Box> by_area(boxes.begin(), boxes.end());
  // torchvision compares areas so, and thereby rounds them.
  std::ranges::stable_sort(by_area, std::greater(), [](const Box& box) { return 1e8F - box.area(); });
  for (const Box& box : by_area) {
    for (const Grid& grid : grids) {
      const float least = &grid == &grids.front() ? 0 : 4 * grid.unit;
      const float most = &grid == &grids.back() ? INFINITY : 8 * grid.unit;
      const std::vector<int64_t> columns = cells_near(box.x1, box.x2, grid.unit, grid.spacing.width, grid.cells.width);
      for (const int64_t row : cells_near(box.y1, box.y2, grid.unit, grid.spacing.height, grid.cells.height)) {
        for (const int64_t column : columns) {
          const float x = grid.x_of(column);
          const float y = grid.y_of(row);
          const std::array own{x - box.x1, y - box.y1, box.x2 - x, box.y2 - y};
          const auto [nearest, furthest] = std::ranges::minmax(own);
          const int64_t at = grid.first + row * grid.cells.width + column;
          if (nearest <= 0 || furthest <= least || furthest >= most || labels[at] != background) continue;
          labels[at] = box.label;
          for (size_t side = 0; side < own.size(); ++side) sides[side * labels.size() + at] = own[side] / grid.unit;
        }
      }
    }
  }
}

std::vector<Box> detected_boxes(const std::map<std::string, Array>& outputs, int64_t sample, Size2 input, Size2 picture,
                                const DetectionOptions& options) {
  const Grids grids = grids_for(std::min(input.height, input.width) > 0 ? input : 1);
  const auto own_part = [&](const char* name, std::optional<int64_t> channels) {
    const Shape shape = outputs.contains(name) ? outputs.at(name).shape : Shape();
    if (shape.size() != 3 || shape[1] != channels.value_or(shape[1]) || shape[2] != grids.back().end())
      reject("the outputs have no '{}' of a detector for {}x{}", name, input.height, input.width);
    if (sample < 0 || sample >= shape[0]) reject("the outputs have {} samples, and no sample {}", shape[0], sample);
    return std::span(outputs.at(name).values).subspan(sample * shape[1] * shape[2], shape[1] * shape[2]);
  };
  if (picture.height < 1 || picture.width < 1) reject("a picture cannot be {}x{}", picture.height, picture.width);
  std::vector<Box> candidates;
  for (const Grid& grid : grids) {
    std::ranges::copy(candidates_on(grid, own_part(kBoxScores, {}), own_part(kBoxSides, 4), options.least_score),
                      std::back_inserter(candidates));
  }
  keep_best(candidates, candidates.size());

  const Resize resize = options.resize == Resize::whole ? Resize::whole : Resize::pad;
  const Size2 shown = images::choose_view(picture, input, {.resize = resize}, 0).size();
  const auto to_picture = [](float place, int64_t from, int64_t to) {
    return std::clamp(place / static_cast<float>(from), 0.F, 1.F) * static_cast<float>(to);
  };
  std::vector<Box> kept;
  for (Box box : candidates) {
    for (float* x : {&box.x1, &box.x2}) *x = to_picture(*x, shown.width, picture.width);
    for (float* y : {&box.y1, &box.y2}) *y = to_picture(*y, shown.height, picture.height);
    const auto hides = [&](const Box& better) {
      const float shared = better.label == box.label ? overlap(better, box) : 0;
      return shared > options.most_overlap * (better.area() + box.area() - shared);
    };
    if (std::ssize(kept) >= options.most_boxes) break;
    if (box.area() > 0 && std::ranges::none_of(kept, hides)) kept.push_back(box);
  }
  return kept;
}

}  // namespace snug
