#include "snug/ops/matrix_product.h"

#include "snug/ops/cuda/cublas.h"

namespace snug {

void MatrixProduct::run_cuda(const Call& call, cuda::Context& context) const {
  cuda::multiply(context, call.outputs[0], call.inputs[0], call.inputs[1],
                 {.left_transposed = left_transposed_, .workspace = call.workspace});
}

}  // namespace snug
