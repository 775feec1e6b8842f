#pragma once

#include "snug/ops/ops.h"

// What recipes beyond plain classification are written with.
namespace snug {

/// FP32 tensors of shape [samples, sample_shape...]: uniform between 0 and 1, and standard normal. They are new in each
/// step, follow from the seed, the scope and a sample's place in the batch, and so do not depend on the budget.
Value rand(const Scope& scope, const Shape& sample_shape);
Value randn(const Scope& scope, const Shape& sample_shape);

/// `x` with its samples as an axis like any other, which may be sliced, transposed or summed over in a product. A model
/// that uses it is never split. In a short batch the rows after the real samples are 0.
Value whole_batch(Value x);
/// [samples]: 1 for each real sample, and 0 for the padding of a short batch.
Value real_samples(const Scope& scope);

/// CLIP's loss for two tensors of [samples, features]: among the whole batch's products times `scale`, each row of one
/// is to pick the same row of the other. The rows are used as they are, so normalise them first.
Value contrastive_loss(Value a, Value b, Operand scale);

/// `cross_entropy` with each label's term scaled by (1 - p)^gamma, where p is its class's probability. It takes no
/// label smoothing.
Value focal_loss(Value logits, Value labels, float gamma, const CrossEntropyOptions& options = {});
/// For logits of [samples, classes] and one to three more axes: 1 - (2 |P T| + 1) / (|P| + |T| + 1) for the softmax P
/// and the one-hot labels T, averaged over samples and classes. Places with the ignored label do not count.
Value dice_loss(Value logits, Value labels, int64_t ignored_label = -100);

/// The model, trained as timm's mixup does. Each step draws a share from Beta(alpha, alpha), and mixes each sample's
/// "inputs" with those of the sample at the opposite place in the batch, and its losses with those for that sample's
/// "labels". Evaluation mixes nothing.
Model with_mixup(const Model& model, float alpha);

}  // namespace snug
