#include "snug/ops/custom/custom_adapter.h"
#include "snug/runtime/cuda/context.h"

namespace snug {

void CustomAdapter::run_cuda(const Call& call, cuda::Context& context) const {
  run(op_.cuda, "CUDA", call, context.stream());
}

}  // namespace snug
