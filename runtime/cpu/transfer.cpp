#include "snug/runtime/exec/transfer.h"

#include <cstring>

namespace snug {

// As late as a real copy may be, so that a plan which counts on an earlier one fails here too.
void Copy::run_cpu(const Call& call) const {
  if (end_ == End::done) std::memcpy(call.outputs[0].data, call.inputs[0].data, call.inputs[0].bytes());
}

}  // namespace snug
