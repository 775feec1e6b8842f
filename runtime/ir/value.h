#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "snug/runtime/ir/shape.h"

namespace snug {

class Graph;
struct GraphAnchor;

/// A tensor in the model being traced. It has a shape and no data. It belongs to that call of the model, and using it
/// after the call throws an InputError.
class Value {
 public:
  Value() = default;

  Shape shape() const;
  DType dtype() const;
  explicit operator bool() const { return anchor_ != nullptr; }
  bool operator==(const Value&) const = default;

 private:
  friend class Graph;
  Value(const GraphAnchor* anchor, uint32_t generation, int id) : anchor_(anchor), generation_(generation), id_(id) {}

  const GraphAnchor* anchor_ = nullptr;
  uint32_t generation_ = 0;
  int id_ = -1;
};

/// How a parameter starts. Random values depend on the seed and the parameter's name alone.
struct Init {
  enum class Kind : uint8_t { constant, normal, uniform, values };
  Kind kind = Kind::constant;
  float amount = 0;
  std::shared_ptr<const std::vector<float>> given;
  int64_t zero_row = -1;  // a place on the first axis that starts as zeros instead
  /// Each call gives the next `count` elements, row-major and in the type in which users give that tensor.
  using Stream = std::function<void(int64_t count, void* values)>;
  /// If set, it is called once for each trainer, and the values come from its stream. So a file's need not be held.
  std::function<Stream()> open;

  static Init constant(float value) { return {Kind::constant, value}; }
  static Init normal(float deviation) { return {Kind::normal, deviation}; }
  static Init uniform(float bound) { return {Kind::uniform, bound}; }
  /// One value for each element, row-major in PyTorch's order.
  static Init values(std::vector<float> values) {
    return {Kind::values, 0, std::make_shared<const std::vector<float>>(std::move(values))};
  }
};

/// A place in the model's tree of names: `s / "layer1" / 0 / "conv1"` is "layer1.0.conv1".
class Scope {
 public:
  Scope operator/(std::string_view name) const;
  Scope operator/(int index) const;

  const std::string& path() const { return path_; }
  /// False while the model is traced for evaluation.
  bool training() const;
  /// The same scope in evaluation mode even in training, with all scopes under it: for a teacher, say. Its parameters
  /// are still trained unless they are frozen.
  Scope evaluating() const;

  /// The batch's tensor `name`, of shape [samples, sample_shape...]. The scope is no part of an input's name.
  Value input(std::string_view name, const Shape& sample_shape, DType dtype = DType::f32) const;
  /// The FP32 parameter `path().name`. Asking for it again shares it.
  Value parameter(std::string_view name, const Shape& shape, const Init& init) const;
  /// An FP32 tensor that is neither trained nor saved. The values are row-major in PyTorch's order.
  Value constant(const Shape& shape, std::vector<float> values) const;

 private:
  friend class Graph;
  Scope(Value trace, std::string path, bool evaluates = false)
      : trace_(trace), path_(std::move(path)), evaluates_(evaluates) {}

  Value trace_;  // names the graph, and none of its tensors
  std::string path_;
  bool evaluates_;
};

}  // namespace snug
