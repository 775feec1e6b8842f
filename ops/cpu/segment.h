#pragma once

#include <algorithm>
#include <array>

#include "snug/runtime/cpu/convert.h"
#include "snug/runtime/cpu/parallel.h"
#include "snug/runtime/exec/call.h"

namespace snug::cpu {

/// A short run of a tensor as floats. Kernels compute in FP32 through these, whatever type is stored, and FP32 tensors
/// are used where they lie.
class Segment {
 public:
  static constexpr int64_t kLength = 1024;

  explicit Segment(const Tensor& tensor) : tensor_(tensor) {}

  const float* load(int64_t first, int64_t count) {
    if (!direct()) convert(address(first), tensor_.dtype, buffer_.data(), DType::f32, count);
    return target(first);
  }
  /// Where to put the results that `store` then keeps.
  float* target(int64_t first) { return direct() ? tensor_.as<float>() + first : buffer_.data(); }
  void store(int64_t first, int64_t count) {
    if (!direct()) convert(buffer_.data(), DType::f32, address(first), tensor_.dtype, count);
  }

 private:
  bool direct() const { return tensor_.dtype == DType::f32; }
  std::byte* address(int64_t element) const { return tensor_.data + element * size_of(tensor_.dtype); }

  const Tensor& tensor_;
  std::array<float, kLength> buffer_;
};

/// Calls `work(first, count)` for each piece of [begin, begin + length) that fits a Segment.
template <typename Work>
void for_segments(int64_t begin, int64_t length, const Work& work) {
  for (int64_t done = 0; done < length; done += Segment::kLength) {
    work(begin + done, std::min(Segment::kLength, length - done));
  }
}

/// The same over [0, length), on all cores.
template <typename Work>
void parallel_segments(int64_t length, const Work& work) {
  parallel_for(length, 32 * Segment::kLength, [&](int64_t first, int64_t count) { for_segments(first, count, work); });
}

/// out[i] = rule(i, a[i], b[i]). `out` may be `a` or `b`.
template <typename Rule>
void map_elements(const Tensor& out, const Tensor& a, const Tensor& b, const Rule& rule) {
  parallel_segments(out.elements(), [&](int64_t first, int64_t count) {
    Segment left(a);
    Segment right(b);
    Segment result(out);
    const float* x = left.load(first, count);
    const float* y = &a == &b ? x : right.load(first, count);
    float* z = result.target(first);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) z[i] = rule(first + i, x[i], y[i]);
    result.store(first, count);
  });
}

/// out[i] = rule(i, a[i])
template <typename Rule>
void map_elements(const Tensor& out, const Tensor& a, const Rule& rule) {
  map_elements(out, a, a, [&](int64_t i, float x, float /*same*/) { return rule(i, x); });
}

}  // namespace snug::cpu
