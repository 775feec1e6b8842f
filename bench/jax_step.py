#!/usr/bin/env python3
"""Times JAX's full training step for ResNet-50 on a GPU, and prints one line of JSON.

NHWC, FP16 with FP32 weights and a fixed loss scale, SGD with momentum, and inputs that never leave the card. It keeps
no running statistics and looks for no overflow, which only favours it. Its allocator grows by doubling,
so its memory is reported as XLA's own figure for the step, which leaves out the context.
"""

import argparse
import json
import os
import statistics
import time
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp

Tree = Any
LOSS_SCALE = 1024
BLOCKS = [(64 << stage, 2 if stage and not i else 1) for stage, depth in enumerate((3, 4, 6, 3)) for i in range(depth)]


def make_weights() -> Tree:
    def layer(kernel: int, inputs: int, outputs: int) -> Tree:
        filters = jax.random.normal(jax.random.key(0), (kernel, kernel, inputs, outputs))
        return filters * (2 / (kernel * kernel * outputs)) ** 0.5, jnp.ones(outputs), jnp.zeros(outputs)

    blocks, inputs = [], 64
    for width, _ in BLOCKS:
        shortcut = layer(1, inputs, 4 * width) if inputs != 4 * width else None
        blocks.append((layer(1, inputs, width), layer(3, width, width), layer(1, width, 4 * width), shortcut))
        inputs = 4 * width
    return layer(7, 3, 64), blocks, (0.01 * jax.random.normal(jax.random.key(0), (inputs, 1000)), jnp.zeros(1000))


def conv_norm(layer: Tree, x: Any, stride: int = 1) -> Any:
    filters, gamma, beta = layer
    padding = [(filters.shape[0] // 2,) * 2] * 2
    y = jax.lax.conv_general_dilated(
        x, filters.astype(x.dtype), (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    ).astype(jnp.float32)
    mean = y.mean((0, 1, 2))
    variance = jnp.maximum(jnp.square(y).mean((0, 1, 2)) - jnp.square(mean), 0)
    return ((y - mean) * (gamma * jax.lax.rsqrt(variance + 1e-5)) + beta).astype(x.dtype)


def bottleneck(stride: int, layers: Tree, x: Any) -> Any:
    y = jax.nn.relu(conv_norm(layers[1], jax.nn.relu(conv_norm(layers[0], x)), stride))
    return jax.nn.relu(conv_norm(layers[2], y) + (conv_norm(layers[3], x, stride) if layers[3] else x))


def scaled_loss(weights: Tree, images: Any, labels: Any, checkpoint: bool) -> Any:
    stem, blocks, (matrix, bias) = weights
    x = jax.nn.relu(conv_norm(stem, images, 2))
    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    for layers, (_, stride) in zip(blocks, BLOCKS, strict=True):
        block = partial(bottleneck, stride)
        x = (jax.checkpoint(block) if checkpoint else block)(layers, x)
    logits = x.mean((1, 2)) @ matrix.astype(x.dtype) + bias
    return -LOSS_SCALE * jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--checkpoint", action="store_true", help="recompute each block")
    args = parser.parse_args()

    def update(state: Tree, images: Any, labels: Any) -> Tree:
        weights, velocity = state
        gradients = jax.grad(scaled_loss)(weights, images, labels, args.checkpoint)
        velocity = jax.tree.map(lambda v, g, w: 0.9 * v + g / LOSS_SCALE + 1e-4 * w, velocity, gradients, weights)
        return jax.tree.map(lambda w, v: w - 0.001 * v, weights, velocity), velocity

    images = jax.random.normal(jax.random.key(1), (args.batch, args.size, args.size, 3), jnp.float16)
    labels = jax.random.randint(jax.random.key(2), (args.batch,), 0, 1000)
    weights = make_weights()
    state = (weights, jax.tree.map(jnp.zeros_like, weights))
    step = jax.jit(update, donate_argnums=0).lower(state, images, labels).compile()
    rounds = []
    for _ in range(7):
        start = time.perf_counter()
        for _ in range(8):
            state = step(state, images, labels)
        jax.block_until_ready(state)
        rounds.append((time.perf_counter() - start) * 1e3 / 8)
    memory = step.memory_analysis()
    mib = (memory.temp_size_in_bytes + memory.argument_size_in_bytes) >> 20
    print(json.dumps({"step_ms": statistics.median(rounds[2:]), "mib": mib}), flush=True)


if __name__ == "__main__":
    main()
