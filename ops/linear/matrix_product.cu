#include "snug/ops/cuda/cublas.h"
#include "snug/ops/cuda/kernel.cuh"
#include "snug/ops/optimizer/state_writes.h"

namespace snug {
namespace {

using namespace cuda;

template <typename In, typename Out>
struct ProductElement {
  ProductForm f;
  Out* out;
  const In* left;
  const In* right;
  const Out* addend;
  const Out* bias;
  const Carry::Factors* carry;

  __device__ void operator()(int64_t index) const {
    const int64_t line = quotient(index, f.columns);
    const int64_t column = index - line * f.columns;
    const int64_t matrix = quotient(line, f.rows);
    const int64_t row = line - matrix * f.rows;
    const In* a = left + matrix * f.rows * f.depth + (f.left_transposed ? row : row * f.depth);
    const In* b = right + matrix * f.depth * f.columns + (f.right_transposed ? column * f.depth : column);
    float sum = 0;
    for (int64_t i = 0; i < f.depth; ++i) {
      sum += static_cast<float>(a[f.left_transposed ? i * f.rows : i]) *
             static_cast<float>(b[f.right_transposed ? i : i * f.columns]);
    }
    sum *= f.scale;
    if (f.adds && (!carry || carry->of_state != 0)) sum += static_cast<float>(addend[index]);
    out[index] = static_cast<Out>(f.biased ? sum + static_cast<float>(bias[column]) : sum);
  }
};

template <typename In, typename Out>
void multiply_plainly(Context& context, const Product& p, const Call& call) {
  const std::vector<Tensor>& in = call.inputs;
  for_each_index(context, call.outputs[0].elements(),
                 ProductElement<In, Out>{p, call.outputs[0].as<Out>(), in[0].as<In>(), in[1].as<In>(),
                                         p.adds ? in[2].as<Out>() : nullptr, in.back().as<Out>(),
                                         p.carries ? in.back().as<Carry::Factors>() : nullptr});
}

}  // namespace

std::unique_ptr<KernelSource> cuda::plain_product(Context& context, const Product& product) {
  const auto kernel = [&context, product](const Call& call) {
    with_float(product.dtype, [&]<typename T>(Tag<T>) {
      product.result_dtype == DType::f32 ? multiply_plainly<T, float>(context, product, call)
                                         : multiply_plainly<T, T>(context, product, call);
    });
  };
  return source_of({.name = "plain", .kernel = kernel, .last_resort = true});
}

void MatrixProduct::run_cuda(const Call& call, Context& context) const {
  multiply(context, {form, call.inputs[0].dtype, result.dtype}, call);
}

void AccumulateProduct::run_cuda(const Call& call, Context& context) const {
  const std::vector<Tensor>& in = call.inputs;
  Product product{form_, in[1].dtype, DType::f32, true};
  product.adds = true;
  multiply(context, product,
           {.inputs = {in[1], in[2], in[0], in[3]}, .outputs = call.outputs, .workspace = call.workspace});
}

}  // namespace snug
