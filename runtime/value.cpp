#include "snug/runtime/value.h"

#include "snug/runtime/graph.h"

namespace snug {

Shape Value::shape() const { return type_of(*this).shape; }

DType Value::dtype() const { return type_of(*this).dtype; }

Scope Scope::operator/(std::string_view name) const {
  return {graph_, path_.empty() ? std::string(name) : path_ + '.' + std::string(name)};
}

Scope Scope::operator/(int index) const { return *this / std::to_string(index); }

bool Scope::training() const { return graph_->settings.training; }

Value Scope::input(std::string_view name, const Shape& sample_shape, DType dtype) const {
  Shape shape = sample_shape;
  if (graph_->settings.halve_images && shape.size() == (dtype == DType::i64 ? 2 : 3)) {
    for (int64_t& side : std::span(shape).last(2)) side = (side + 1) / 2;
  }
  shape.insert(shape.begin(), graph_->settings.samples);
  // Labels arrive as PyTorch's int64, and are half the size on the device.
  const DType stored = dtype == DType::i64 ? DType::i32 : dtype;
  return graph_->state({.role = graph_->settings.input_role, .name = std::string(name), .type = {shape, stored}});
}

Value Scope::parameter(std::string_view name, const Shape& shape, Init init) const {
  return graph_->state({.role = Role::parameter, .name = (*this / name).path_, .type = {shape}, .init = init});
}

}  // namespace snug
