#include "snug/ops/conv/spatial.h"

#include "snug/ops/transformer.h"

namespace snug {

Value as_image(Value x) {
  const Shape shape = x.shape();
  if (shape.size() != 3 && shape.size() != 5) return x;
  const Size3 size = sides_of(shape);
  return reshape(x, {shape[0], shape[1], size.depth * size.height, size.width});
}

void expect_sides(const TensorType& type, int sides) {
  constexpr std::array kNames{"length", "height,width", "depth,height,width"};
  expect_float(type);
  if (type.rank() != sides + 2) reject("needs [samples,channels,{}], not {}", kNames[sides - 1], to_string(type.shape));
}

void expect_channels(const TensorType& type) {
  expect_float(type);
  if (type.rank() < 2 || type.rank() > 5)
    reject("needs [samples,channels] and up to 3 more axes, not {}", to_string(type.shape));
}

Size3 sides_of(const Shape& shape) {
  const size_t rank = shape.size();
  return {rank > 4 ? shape[rank - 3] : 1, rank > 3 ? shape[rank - 2] : 1, shape.back()};
}

Shape with_sides(int64_t samples, int64_t channels, Size3 size, int sides) {
  Shape shape{samples, channels, size.depth, size.height, size.width};
  shape.erase(shape.begin() + 2, shape.end() - sides);
  return shape;
}

Value along_each_side(Value x, const std::function<Value(Value)>& along_width,
                      const std::function<Value(Value)>& along_rest) {
  const Shape from = x.shape();
  const Value rows = along_width(as_image(x));
  const int64_t width = rows.shape()[3];
  const Value wide = transpose(transpose(rows, 2, 3), 1, 2);
  const Value planes = along_rest(reshape(wide, {from[0], width * from[1], from[2], from[3]}));
  const Shape to = planes.shape();
  const Value y = transpose(transpose(reshape(planes, {from[0], width, from[1], to[2] * to[3]}), 1, 2), 2, 3);
  return reshape(y, {from[0], from[1], to[2], to[3], width});
}

}  // namespace snug
