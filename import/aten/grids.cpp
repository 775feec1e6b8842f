// Sampling at places that the model computes, as spatial transformers and optical flow do.
#include <algorithm>

#include "snug/import/aten/table.h"
#include "snug/runtime/fail.h"

namespace snug::pt2 {
namespace {

// As ATen numbers them.
enum class Blend : uint8_t { linear, nearest };
enum class Beyond : uint8_t { zeros, border, reflection };

struct Side {
  double last;  // pixel
  Blend blend;
  Beyond beyond;
  bool align_corners;

  Scalar clamped(const Scalar& x) const { return where(x <= 0, 0, where(x >= last, last, x)); }

  // In pixels, for a coordinate that goes from -1 to 1.
  Scalar position(const Scalar& coordinate) const {
    const double edge = align_corners ? 0 : -0.5;
    const double span = last - 2 * edge;
    Scalar x = (coordinate + 1) * (span / 2);
    if (beyond == Beyond::reflection && span > 0) x = span - abs(x - 2 * span * floor(x / (2 * span)) - span);
    return beyond == Beyond::zeros ? x + edge : clamped(x + edge);
  }
  Scalar neighbour(const Scalar& coordinate, bool upper) const {
    return blend == Blend::nearest ? to_even(position(coordinate)) : floor(position(coordinate)) + upper;
  }
  Scalar weight(const Scalar& coordinate, bool upper) const {
    const Scalar past = position(coordinate) - floor(position(coordinate));
    const Scalar pixel = neighbour(coordinate, upper);
    return (pixel >= 0) * (pixel <= last) * (blend == Blend::nearest ? 1 : upper ? past : 1 - past);
  }
};

// Each corner's place and weight come straight from the grid, so that no position is rounded to 16 bits.
Tensor grid_sampled(const Call& call) {
  const Tensor x = call[0];
  const Tensor grid = call[1];
  const int count = x.rank() - 2;
  if (count < 2 || count > 3 || grid.rank() != x.rank() || grid.shape.back() != count)
    reject("the grid {} does not fit {}", to_string(grid.shape), to_string(x.shape));
  const int64_t blend = call.integer("interpolation_mode");
  const int64_t beyond = call.integer("padding_mode");
  if (blend < 0 || blend > 1 || beyond < 0 || beyond > 2) reject("only the modes bilinear and nearest are supported");

  const Tensor pixels = transpose(flatten(x, 2, x.rank() - 1), 1, 2);
  const Tensor points = flatten(grid, 1, count);
  std::vector<Side> sides;  // from the fastest
  std::vector<Tensor> coordinates;
  for (int side = 0; side < count; ++side) {
    sides.push_back({static_cast<double>(x.extent(-1 - side) - 1), static_cast<Blend>(blend),
                     static_cast<Beyond>(beyond), call.flag("align_corners")});
    coordinates.push_back(slice(points, 2, side, 1));
  }
  Tensor result = scalar(0);
  for (int corner = 0; corner < (sides[0].blend == Blend::nearest ? 1 : 1 << count); ++corner) {
    const Tensor places = map("grid_index", Kind::integer, coordinates, [&](X a) {
      Scalar place = 0;
      for (int side = count; side-- > 0;)
        place =
            place * (sides[side].last + 1) + sides[side].clamped(sides[side].neighbour(a[side], corner >> side & 1));
      return place;
    });
    const Tensor weights = map("grid_weight", Kind::real, coordinates, [&](X a) {
      Scalar weight = 1;
      for (int side = 0; side < count; ++side) weight = weight * sides[side].weight(a[side], corner >> side & 1);
      return weight;
    });
    const Shape picked{points.shape[0], points.shape[1], x.shape[1]};
    result = gather(pixels, 1, expand(detach(places), picked)) * weights + result;
  }
  return reshape(transpose(result, 1, 2), call.shape());
}

// Written as arithmetic, since a product would be in 16 bits.
Tensor affine_grid(const Call& call) {
  const Shape& shape = call.shape();
  const auto rank = static_cast<int>(shape.size());
  const int count = rank - 2;
  if (count < 2 || call[0].rank() != 3 || call[0].shape[1] != count || call[0].shape[2] != count + 1)
    reject("{} is no matrix for {}", to_string(call[0].shape), to_string(shape));
  const auto column = [&](int index) {
    Tensor factors = select(call[0], 2, index);
    while (factors.rank() < rank) factors = unsqueeze(factors, 1);
    return factors;
  };
  Tensor grid = column(count);
  for (int side = 0; side < count; ++side) {
    const int64_t extent = shape[count - side];
    const double middle = static_cast<double>(extent - 1) / 2;
    const double half = call.flag("align_corners") ? std::max(middle, 0.5) : middle + 0.5;
    grid = map("affine_grid", Kind::real, {iota(extent, count - side, rank), column(side), grid},
               [=](X a) { return (a[0] - middle) / half * a[1] + a[2]; });
  }
  return grid;
}

}  // namespace

void add_grids(Table& table) {
  table.add("grid_sampler grid_sampler_2d grid_sampler_3d", grid_sampled);
  table.add("affine_grid_generator", affine_grid);
}

}  // namespace snug::pt2
