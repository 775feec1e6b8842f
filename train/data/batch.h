#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "snug/runtime/ir/shape.h"

namespace snug {

class Dataset;

/// The caller's own memory, row-major in PyTorch's order (NCHW). snug has finished with it when a call returns.
class TensorView {
 public:
  /// These throw InputError if the shape does not hold exactly these values.
  TensorView(std::span<const float> values, Shape shape);
  TensorView(std::span<const int64_t> values, Shape shape);
  TensorView(std::span<const uint8_t> values, Shape shape);

  const void* data() const { return data_; }
  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }

  /// The data set that a Loader made it from.
  std::shared_ptr<const Dataset> source;

 private:
  TensorView(const void* data, size_t count, Shape shape, DType dtype);

  const void* data_;
  Shape shape_;
  DType dtype_;
};

/// A tensor for each of the model's inputs, by name. It may hold fewer samples than the plan's batch.
using Batch = std::map<std::string, TensorView>;

/// One of the model's inputs, as a batch supplies it.
struct Field {
  std::string name;
  Shape sample_shape;
  DType dtype = DType::f32;  // f32, i64 or u8
  int64_t classes = 0;       // for labels
  int64_t ignored_label = -100;
};

/// A copy of a tensor from the device, row-major in PyTorch's order.
struct Array {
  Shape shape;
  std::vector<float> values;
};

}  // namespace snug
