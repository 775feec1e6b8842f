#include "snug/ops/matrix_product.h"

#include "snug/ops/cpu/matrices.h"

namespace snug {

void MatrixProduct::run_cpu(const Call& call) const {
  cpu::multiply({rows_, columns_, depth_}, {cpu::matrix_of(call.inputs[0]), left_transposed_},
                {cpu::matrix_of(call.inputs[1])}, cpu::matrix_of(call.outputs[0]), call.workspace);
}

}  // namespace snug
