#include "snug/ops/conv/pool.h"

#include "snug/ops/checks.h"
#include "snug/ops/ops.h"
#include "snug/ops/reduce/batch_sums.h"

namespace snug {
namespace {

Value pool(Pool::Kind kind, Value x, const PoolOptions& options) {
  const Window window = checked("", Pool(kind, {}).name(), {x}, [&] {
    const Size2 stride = options.stride == Size2(0) ? options.kernel : options.stride;
    const Window slid = slide(type_of(x), options.kernel, stride, options.padding);
    if (2 * slid.y.padding > slid.y.kernel || 2 * slid.x.padding > slid.x.kernel) {
      reject("the padding is more than half of the {}x{} kernel", slid.y.kernel, slid.x.kernel);
    }
    return slid;
  });
  x = whole(x, Pool(kind, {}).name());
  constexpr int kByteValues = 256;
  if (kind == Pool::Kind::average || window.taps() <= kByteValues) return emit(Pool(kind, window), {x});

  // A byte cannot number this window's taps, but a maximum can be taken one axis at a time.
  if (window.y.kernel > kByteValues || window.x.kernel > kByteValues) {
    reject_op("", "max_pool2d", {x}, fmt::format("a kernel's side may be at most {}", kByteValues));
  }
  const Value rows = max_pool2d(x, {{1, window.x.kernel}, {1, window.x.stride}, {0, window.x.padding}});
  return max_pool2d(rows, {{window.y.kernel, 1}, {window.y.stride, 1}, {window.y.padding, 0}});
}

}  // namespace

std::vector<TensorType> Pool::infer(Types inputs) const {
  const Shape shape{window.samples, inputs[0].channels(), window.y.output, window.x.output};
  if (kind == Kind::average) return {{shape, inputs[0].dtype}};
  return {{shape, inputs[0].dtype}, {shape, DType::u8}};
}

void Pool::gradient(Backprop& step) const {
  std::vector<Value> inputs{step.gradient()};
  if (kind == Kind::max) inputs.push_back(step.output(1));
  step.set(0, emit(PoolGradient(kind, window), inputs, step.scope()));
}

std::shared_ptr<const Op> Pool::over_samples(int64_t /*before*/, int64_t samples) const {
  return std::make_shared<Pool>(kind, Window{samples, window.y, window.x});
}

std::vector<TensorType> PoolGradient::infer(Types inputs) const {
  return {{{window.samples, inputs[0].channels(), window.y.input, window.x.input}, inputs[0].dtype}};
}

Value max_pool2d(Value x, const PoolOptions& options) { return pool(Pool::Kind::max, x, options); }

Value avg_pool2d(Value x, const PoolOptions& options) { return pool(Pool::Kind::average, x, options); }

}  // namespace snug
