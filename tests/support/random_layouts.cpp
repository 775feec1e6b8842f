#include "tests/support/random_layouts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <utility>

#include "snug/runtime/random.h"

namespace snug::testing {
namespace {

constexpr int64_t kLayoutBatch = 3;

// A row-major tensor, with the plainest form of each op.
struct Plain {
  Shape extents;
  std::vector<float> values;

  const Shape& shape() const { return extents; }

  float at(const Shape& index) const {
    int64_t place = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) place = place * extents[axis] + index[axis] % extents[axis];
    return values[place];
  }

  static Plain of(const Shape& shape, const std::function<float(Shape&)>& element) {
    Plain result{shape, std::vector<float>(element_count(shape))};
    Shape index(shape.size());
    for (int64_t place = 0; place < std::ssize(result.values); ++place) {
      int64_t rest = place;
      for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) index[axis] = rest % shape[axis];
      result.values[place] = element(index);
    }
    return result;
  }
};

Shape resized(Shape shape, int axis, int64_t extent) {
  shape[axis] = extent;
  return shape;
}

Plain reshape(const Plain& x, const Shape& shape) { return {shape, x.values}; }

Plain permute(const Plain& x, const std::vector<int>& axes) {
  Shape shape(axes.size());
  Shape from(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) shape[i] = x.extents[axes[i]];
  return Plain::of(shape, [&](const Shape& index) {
    for (size_t i = 0; i < axes.size(); ++i) from[axes[i]] = index[i];
    return x.at(from);
  });
}

Plain slice(const Plain& x, int axis, int64_t start, int64_t end) {
  return Plain::of(resized(x.extents, axis, end - start), [&](Shape& index) {
    index[axis] += start;
    return x.at(index);
  });
}

Plain roll(const Plain& x, int64_t shift, int axis) {
  return slice(x, axis, x.extents[axis] - shift, 2 * x.extents[axis] - shift);
}

Plain concat(const std::vector<Plain>& parts, int axis) {
  const int64_t cut = parts[0].extents[axis];
  return Plain::of(resized(parts[0].extents, axis, cut + parts[1].extents[axis]), [&](Shape& index) {
    if (index[axis] < cut) return parts[0].at(index);
    index[axis] -= cut;
    return parts[1].at(index);
  });
}

Plain mean(const Plain& x, const std::vector<int>& axes, bool /*keep_axes*/) {
  Plain result = x;
  for (const int axis : axes) {
    result = Plain::of(resized(result.extents, axis, 1), [&](Shape& index) {
      double total = 0;
      for (; index[axis] < result.extents[axis]; ++index[axis]) total += result.at(index);
      return static_cast<float>(total / static_cast<double>(result.extents[axis]));
    });
  }
  return result;
}

Plain operator+(const Plain& a, const Plain& b) {
  return Plain::of(a.extents, [&](const Shape& i) { return a.at(i) + b.at(i); });
}
Plain operator*(const Plain& a, const Plain& b) {
  return Plain::of(a.extents, [&](const Shape& i) { return a.at(i) * b.at(i); });
}
Plain silu(const Plain& x) {
  return Plain::of(x.extents, [&](const Shape& i) { return x.at(i) / (1 + std::exp(-x.at(i))); });
}

class LayoutDraws {
 public:
  explicit LayoutDraws(uint64_t seed) : seed_(random_key(seed, "layout")) {}

  int draw(int64_t choices) { return static_cast<int>(random_bits(seed_, draws_++) % choices); }

  // Odd, short, whole vectors, and longer than a tile.
  Shape sample_shape() {
    constexpr std::array kExtents{1, 2, 3, 4, 6, 7, 8, 12, 16, 24, 40, 49, 72, 136, 520};
    Shape shape;
    for (int rank = 1 + draw(4); std::ssize(shape) < rank;) {
      const int64_t extent = kExtents[draw(kExtents.size())];
      shape.push_back(element_count(shape) * extent <= 20'000 ? extent : 2);
    }
    return shape;
  }

  // `weight(shape, values)` makes a tensor that all samples share.
  template <typename Tensor, typename Weight>
  Tensor run(Tensor x, const Weight& weight) {
    for (int steps = 2 + draw(7); steps > 0; --steps) {
      const Shape shape = x.shape();
      const int axis = 1 + draw(std::ssize(shape) - 1);
      const int64_t cut = draw(2) ? draw(shape[axis]) : draw(shape[axis]) / 8 * 8;
      switch (draw(9)) {
        case 0:
        case 1: x = permute(x, shuffled(static_cast<int>(shape.size()))); break;
        case 2: x = reshape(x, regrouped(shape)); break;
        case 3: x = draw(2) ? slice(x, axis, cut, shape[axis]) : slice(x, axis, 0, shape[axis] - cut); break;
        case 4: x = concat(std::vector{x, draw(2) ? silu(x) : slice(x, axis, cut, shape[axis])}, axis); break;
        case 5: x = roll(x, cut, axis) + x; break;
        case 6: x = silu(x); break;
        case 7: x = x * silu(mean(x, {axis, 1 + draw(std::ssize(shape) - 1)}, true)) + x; break;
        default: {
          Shape shared = shape;
          for (size_t i = 0; i < shape.size(); ++i) shared[i] = i > 0 && draw(2) ? shape[i] : 1;
          x = x * weight(shared, normal_values(element_count(shared), random_bits(seed_, draws_++)));
        }
      }
    }
    return x;
  }

 private:
  std::vector<int> shuffled(int rank) {
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int i = 2; i < rank; ++i) std::swap(axes[i], axes[1 + draw(i)]);
    return axes;
  }

  Shape regrouped(const Shape& shape) {
    Shape result{shape[0]};
    int64_t rest = element_count(shape) / shape[0];
    for (int more = draw(4); more > 0; --more) {
      result.push_back(std::gcd(rest, draw(2) ? shape[1 + draw(std::ssize(shape) - 1)] : int64_t{1 + draw(16)}));
      rest /= result.back();
    }
    result.push_back(rest);
    return result;
  }

  uint64_t seed_;
  uint64_t draws_ = 0;
};

}  // namespace

OpCase random_layout_case(uint64_t seed) {
  LayoutDraws draws(seed);
  const Shape shape = draws.sample_shape();
  const auto build = [draws](const Scope& s, const Values& x) {
    int count = 0;
    return LayoutDraws(draws).run(x[0], [&](const Shape& shared, std::vector<float> values) {
      return s.parameter("p" + std::to_string(count++), shared, Init::values(std::move(values)));
    });
  };
  return {"layout " + std::to_string(seed), {shape}, build, kLayoutBatch};
}

std::vector<float> random_layout_result(uint64_t seed, const std::vector<float>& x) {
  LayoutDraws draws(seed);
  Shape shape = draws.sample_shape();
  shape.insert(shape.begin(), kLayoutBatch);
  const auto weight = [](const Shape& shared, std::vector<float> values) { return Plain{shared, std::move(values)}; };
  return draws.run(Plain{shape, x}, weight).values;
}

}  // namespace snug::testing
