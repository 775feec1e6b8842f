#pragma once

#include "snug/ops/attention/attention.h"
#include "snug/runtime/cuda/context.h"

// Our own kernels for attention and its gradient. None stores the scores between the two.
namespace snug::cuda {

/// Any type, size and card, without tensor cores.
void plain_attention(Context& context, const AttentionForm& form, const Call& call);

/// For heads of up to 64 features with the basic options.
void hopper_attention(Context& context, const AttentionForm& form, const Call& call);

}  // namespace snug::cuda
