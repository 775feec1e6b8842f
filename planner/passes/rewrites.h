#pragma once

#include <span>

#include "snug/planner/request.h"
#include "snug/runtime/ir/graph.h"

// Graph-to-graph passes, in the order in which they run. None that changes a bit depends on the budget.
namespace snug {

/// Before differentiation: drops two transposes that undo each other, as where an image's pixels become tokens.
void cancel_transposes(Graph& graph);

/// Then moves a convolution ahead of a concatenation, and a 1x1 one ahead of an enlargement too.
void hoist_convolutions(Graph& graph);

/// Then runs each region around a wide tensor on as many samples at a time as keep that tensor within `tile_bytes`.
void tile_regions(Graph& graph, Bytes tile_bytes);

/// Then turns a convolution over a few channels into one over blocks of pixels, which fills the tensor cores' vectors.
void pack_thin_convolutions(Graph& graph);

/// Then folds a following add and ReLU into batch norm.
void fuse_norms(Graph& graph);

/// Then folds widening 1x1 convolutions into their batch norms, where the request's `fold` says so.
void fold_convolutions(Graph& graph, const Request& request);

/// Then makes one op of a batch norm, its ReLU and a max pooling.
void fuse_norm_pools(Graph& graph);

/// Then has attention read queries, keys and values in the tensor whose thirds they are.
/// Three linear layers of one input become one product that makes such a tensor.
void pack_attention(Graph& graph);

/// Then stores in 16 bits each input that these graphs only ever cast to one such type.
void narrow_inputs(std::span<Graph* const> graphs);

/// After differentiation: joins the gradients of a tensor's sections, rather than padding each with zeros to add them.
void merge_sections(Graph& graph);

/// Then has the op that applies a ReLU's mask also make and add up the gradients that meet there.
/// A pooling's gradient takes in a sum too.
void fuse_gradients(Graph& graph);

/// Then has the gradients of layer norm and GELU also do the sum, dropout and bias gradient that follow them.
void fuse_row_gradients(Graph& graph);

/// Then has a product or a dropout add the tensor that its result is added to, as a residual is.
void fuse_addends(Graph& graph);

/// Then has a product or an embedding add its parameter's gradient straight to the accumulator.
void accumulate_in_place(Graph& graph);

/// For a split batch, which is short of memory: has GELU's gradient make GELU's result again for the next layer's
/// weight gradient, so that it need not be kept. No bit changes.
void remake_gelus(Graph& graph);

/// For a split batch: has `begin` cast the weights to the 16-bit `precision`, so that no piece needs to.
void cast_weights_once(Graph& piece, Graph& begin, DType precision);

}  // namespace snug
