#pragma once

#include "snug/planner/passes/step_graphs.h"

// Graph-to-graph passes. passes.cpp lists them in the order in which they run.
namespace snug {

/// Makes the attention op of a product, a scale, masks and biases, a softmax, a dropout and a second product.
void fuse_attention(Graph& graph);
/// Adds `PlanOptions::lora`'s adapters to linear layers, and marks the other weights as their base.
void add_adapters(StepGraphs& step, const Lora& lora);
/// Stores the weights that are not trained as `PlanOptions::frozen` says.
void store_frozen_weights(StepGraphs& step, const Request& request);
/// Arithmetic with a number widens 16 bits to FP32. Between two products, this narrows such a value again before an op
/// would keep it for its gradient.
void narrow_activations(Graph& graph);
/// Moves a view behind an elementwise op, and joins views, so that the rewrites see through a reshape.
/// Two copies into other orders that undo each other become a view too.
void sink_views(Graph& graph);
/// Moves a convolution ahead of a concatenation, and a 1x1 one ahead of an enlargement too.
void hoist_convolutions(Graph& graph);
/// Runs the ops on images in strips of `thickness` of the input's pixels, or with 0 in strips that follow from
/// `tile_bytes`.
void cut_strips(Graph& graph, int64_t thickness, Bytes tile_bytes, Tiling& tiling);
/// The bytes of the largest tensor from which that starts.
Bytes widest_image(const Graph& graph);
/// For `cut_strips`: parts each norm's statistics from its arithmetic on the elements.
void split_norms(Graph& graph);
/// Runs each region around a wide tensor on as many samples or tokens at a time as keep it within `tile_bytes`.
void tile_regions(Graph& graph, Bytes tile_bytes, Tiling& tiling);
/// Has a concatenation that extends an earlier one take that as its first part, so that their gradients add up in one
/// tensor.
void nest_concatenations(Graph& graph);
/// Turns a convolution over a few channels into one over blocks of pixels, which fills the tensor cores' vectors.
void pack_thin_convolutions(Graph& graph);
/// Folds a following add and ReLU into batch norm.
void fuse_norms(Graph& graph);
/// Folds widening 1x1 convolutions into their batch norms, where the request's `fold` says so.
void fold_convolutions(Graph& graph, const Request& request);
/// Makes one op of a batch norm, its ReLU and a max pooling.
void fuse_norm_pools(Graph& graph);
/// Takes each tensor's batch statistics once, and those of a concatenation from its parts, so that it need not exist.
void share_statistics(Graph& graph);
/// Has attention read queries, keys and values in the tensor whose parts they are.
/// Three linear layers of one input become one product that makes such a tensor, also if rotary positions follow.
void pack_attention(Graph& graph);
/// Has a product multiply by the number that its result is multiplied by.
void fuse_scales(Graph& graph);
/// Makes one product of the thin linear layers of one input, as adapters are, so that it is read once.
void join_thin_products(Graph& graph);
/// Pads the rows of a large product or 1x1 convolution to whole vectors, which the fast tensor-core kernels need.
void pad_products(Graph& graph, int64_t batch);
/// Stores in 16 bits each input that is only ever cast to one such type.
void narrow_inputs(StepGraphs& step);

/// Has each tile's backward pass, which starts from `seed`, follow its forward pass wherever it can.
void interleave_tiles(Graph& graph, Value seed);
/// Joins the gradients of a tensor's sections, rather than padding each with zeros to add them.
void merge_sections(Graph& graph);
/// Has the op that applies a ReLU's mask also make and add up the gradients that meet there.
/// A pooling's gradient takes in a sum too.
void fuse_gradients(Graph& graph);
/// Has a convolution take its output's batch statistics, where a GPU of this architecture has a kernel for that.
void fuse_statistics(Graph& graph, int architecture);
/// Has layer norm's gradient also do the sum, dropout and bias gradient that follow it.
void fuse_row_gradients(Graph& graph);
/// Has a product, or a 1x1 convolution's gradient, add the tensor that its result is added to, as a residual is.
void fuse_addends(Graph& graph);
/// Has products and embeddings add their parts of a parameter's gradient straight to the accumulator.
void accumulate_in_place(Graph& graph);

/// For a split batch: reads copies of the weights in the 16-bit `precision`, which the update keeps, so that no piece
/// casts them.
void cast_weights_once(Graph& piece, DType precision);
/// Has the small casts of weights, sums of gradients and moves of running statistics share launches.
void share_launches(Graph& graph);
/// Makes a kernel of each op that is a Loop. With `fuse`, it first joins them.
void generate_kernels(Graph& graph, bool fuse);
/// For a split batch, which is short of memory: has an activation's gradient make the activation again for the next
/// layer's weight gradient, so that it need not be kept.
void remake_activations(Graph& graph);

}  // namespace snug
