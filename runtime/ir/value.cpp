#include "snug/runtime/ir/value.h"

#include <map>
#include <mutex>

#include "snug/runtime/fail.h"
#include "snug/runtime/ir/graph.h"
#include "snug/runtime/random.h"

namespace snug {
namespace {

void check_filled(const std::string& name, const Shape& shape, const Init& init) {
  const int64_t count = init.given ? std::ssize(*init.given) : 0;
  if (init.kind == Init::Kind::values && count != element_count(shape)) {
    reject("{}: {} values do not fill the shape {}", name, count, to_string(shape));
  }
}

std::string_view bytes_of(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

size_t hash_of(const Init& init) { return init.given ? std::hash<std::string_view>()(bytes_of(*init.given)) : 0; }

// The planner holds many traces of a model at once, and each would otherwise hold its own copy of large values.
Init shared_between_traces(Init init, size_t hash) {
  if (!init.given || init.given->size() < 1024) return init;
  static std::mutex mutex;
  static std::map<size_t, std::weak_ptr<const std::vector<float>>> known;
  const std::lock_guard lock(mutex);
  if (const auto earlier = known[hash].lock(); earlier && bytes_of(*earlier) == bytes_of(*init.given)) {
    init.given = earlier;
  } else {
    known[hash] = init.given;
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  }
  return init;
}

}  // namespace

Shape Value::shape() const { return Graph::of(*this).info(*this).type.shape; }

DType Value::dtype() const { return Graph::of(*this).info(*this).type.dtype; }

Scope Scope::operator/(std::string_view name) const {
  return {trace_, path_.empty() ? std::string(name) : path_ + '.' + std::string(name), evaluates_};
}

Scope Scope::operator/(int index) const { return *this / std::to_string(index); }

bool Scope::training() const { return Graph::of(*this).settings.training && !evaluates_; }

Scope Scope::evaluating() const { return {trace_, path_, true}; }

Value Scope::input(std::string_view name, const Shape& sample_shape, DType dtype) const {
  if (name.empty() || name == kPieceInfo || name == kMixShare || name == kMixLabels)
    reject("an input cannot be named '{}'", name);
  Graph& graph = Graph::of(*this);
  Shape shape = sample_shape;
  if (graph.settings.halve_images && shape.size() == (dtype == DType::i64 ? 2 : 3)) {
    for (int64_t& side : std::span(shape).last(2)) side = (side + 1) / 2;
  }
  shape.insert(shape.begin(), graph.settings.samples);
  // Labels arrive as PyTorch's int64, and are half the size on the device.
  const DType stored = dtype == DType::i64 ? DType::i32 : dtype;
  return graph.state({.role = graph.settings.input_role, .name = std::string(name), .type = {shape, stored}});
}

Value Scope::parameter(std::string_view name, const Shape& shape, const Init& init) const {
  const std::string path = (*this / name).path_;
  if (path.empty()) reject("a parameter needs a name");
  const Value value = Graph::of(*this).state(
      {.role = Role::parameter, .name = path, .type = {shape}, .init = shared_between_traces(init, hash_of(init))});
  check_filled(path, shape, init);
  return value;
}

Value Scope::constant(const Shape& shape, std::vector<float> values) const {
  // Named by its contents, so that every trace of the model means the same tensor by one name.
  const Init own = Init::values(std::move(values));
  const size_t hash = hash_of(own);
  const uint64_t key = random_key(hash, to_string(shape));
  const Init init = shared_between_traces(own, hash);
  const Value value = Graph::of(*this).state(
      {.role = Role::constant, .name = fmt::format("constant {:016x}", key), .type = {shape}, .init = init});
  check_filled((*this / "constant").path_, shape, init);
  return value;
}

}  // namespace snug
