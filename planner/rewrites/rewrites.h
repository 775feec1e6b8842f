#pragma once

#include <span>

#include "snug/runtime/graph.h"

// Graph-to-graph passes. None depends on the budget.
namespace snug {

/// Before differentiation: folds a following add and ReLU into batch norm.
void fuse_norms(Graph& graph);

/// After it: lets batch norm's gradient add up the two gradients that meet at a residual block's output.
void fuse_norm_gradients(Graph& graph);

/// Turns a convolution over a few channels into one over blocks of pixels, which fills the tensor cores' vectors.
void pack_thin_convolutions(Graph& graph);

/// Stores as FP16 each input that these graphs only ever cast to FP16.
void narrow_inputs(std::span<Graph* const> graphs);

}  // namespace snug
