#include "snug/runtime/ir/op.h"

#include "snug/runtime/fail.h"

namespace snug {

void Op::gradient(Backprop& /*step*/) const { reject("{} has no gradient", name()); }

void Op::run_cuda(const Call& /*call*/, cuda::Context& /*context*/) const { reject("{} has no CUDA kernel", name()); }

}  // namespace snug
