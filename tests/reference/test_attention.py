"""Attention's options, crossed at random by tests/support/crossed_attention.cpp, against PyTorch in float64."""

import json
import os
import subprocess
from typing import Any

import numpy as np
import pytest
import torch
from conftest import BUILD
from numpy.typing import ArrayLike, NDArray

COUNT = int(os.environ.get("SNUG_ATTENTION_CASES", "32"))
Tensors = dict[str, torch.Tensor]


def random_bits(key: ArrayLike, place: ArrayLike) -> NDArray[np.uint64]:
    bits = np.array(key, np.uint64, ndmin=1) + (np.array(place, np.uint64, ndmin=1) + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def random_key(name: str) -> NDArray[np.uint64]:
    key = random_bits(0, 0)
    for letter in name.encode():
        key = random_bits(key, letter)
    return key


def kept_weights(shape: torch.Size, rate: float) -> torch.Tensor:
    """The first step's mask. Saved runs go on with this stream, so it must never change."""
    key = random_bits(random_key("dropout"), 0) ^ random_key("self: attention")
    heads = random_bits(key, np.arange(shape[:-2].numel()))[:, None, None]
    queries = random_bits(heads, 2 * np.arange(shape[-2])[:, None]).astype(np.uint32) | 1
    keys = random_bits(heads, 2 * np.arange(shape[-1]) + 1).astype(np.uint32) | 1
    return torch.from_numpy(queries * keys >= int(rate * 2**32)).reshape(shape)


def segments_of(t: Tensors, tokens: int) -> torch.Tensor:
    after = [(torch.arange(tokens) > t[f"cut{i}"].abs() * (tokens // 2)).long() for i in range(3)]
    return after[0] + 2 * after[1] - after[2]


def attend(t: Tensors, o: dict[str, Any]) -> torch.Tensor:
    size = o["head_size"]
    if o["packed"]:
        k, q, v = t["x0"].split([o["key_heads"] * size, o["heads"] * size, o["key_heads"] * size], -1)
    else:
        q, k, v = t["x0"], t["x1"], t["x2"]
    q, k, v = (x.unflatten(-1, (-1, size)).transpose(-2, -3) for x in (q, k, v))
    k, v = (x.repeat_interleave(o["heads"] // o["key_heads"], -3) for x in (k, v))
    scores = q @ k.mT * (o["scale"] or size**-0.5) + t.get("bias", 0)
    if "gaps" in t:
        lowest = torch.finfo(torch.float32).min
        holes = torch.zeros_like(t["gaps"]).masked_fill(t["gaps"] < -1, lowest).masked_fill(t["gaps"] > 1, -torch.inf)
        scores = scores + (t["x1" if o["packed"] else "x3"] + holes)

    behind = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    seen = scores > -torch.inf
    if o["causal"]:
        seen = seen & (behind >= 0)
    if o["window"]:
        seen = seen & (behind.abs() < o["window"])
    if "holes" in t:
        seen = seen & ((t["holes"] > -1) & (t["on"] > -1) & (segments_of(t, k.shape[-2]) < 2))[..., None, None, :]
    if o["segmented"]:
        segments = segments_of(t, k.shape[-2])
        seen = seen & (segments[..., None, :, None] == segments[..., None, None, :])
    blind = ~seen.any(-1, keepdim=True)
    weights = scores.masked_fill(~seen, -torch.inf).masked_fill(blind, 0).softmax(-1) * ~blind
    if o["dropout"]:
        weights = weights * kept_weights(weights.shape, o["dropout"]) / (1 - o["dropout"])
    return (weights @ v).transpose(-2, -3).flatten(-2)


# Hopper's kernels where the card has them, then Ampere's, Turing's and the plain ones.
GPU_KERNELS = [(0, "bf16", 3e-2), (0, "fp16", 4e-3), (86, "fp16", 4e-3), (75, "fp16", 4e-3), (0, "fp32", 2e-5)]


@pytest.mark.parametrize(
    ("device", "architecture", "precision", "tolerance"),
    [("cpu", 0, "fp32", 2e-5), *(("cuda", *kernels) for kernels in GPU_KERNELS)],
    indirect=["device"],
)
def test_crossed_options_match_pytorch(device: str, architecture: int, precision: str, tolerance: float) -> None:
    command = [str(word) for word in (BUILD / "tests" / "dump_op_cases", COUNT, device, architecture, precision)]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len(lines) == COUNT
    for case in map(json.loads, lines):
        inputs, weights = (
            {key: torch.tensor(values, dtype=torch.float64).reshape(shape) for key, (shape, values) in group.items()}
            for group in (case["inputs"], case["weights"])
        )
        operands = inputs | {key: weight.requires_grad_() + inputs.get(key, 0) for key, weight in weights.items()}
        y = attend(operands, case["options"])
        (y * operands["probe"]).sum().backward()

        expected = {"y": y} | {"grad " + key: weight.grad for key, weight in weights.items()}
        assert expected.keys() == case["results"].keys()
        for key, values in expected.items():
            assert values is not None
            error = (torch.tensor(case["results"][key], dtype=torch.float64) - values.flatten()).norm()
            # With one key the scores have no gradient, and only rounding is left.
            size = values.norm() if values.norm() > 1e-9 else 10 * y.norm()
            assert error <= tolerance * size, (case["name"], key, case["options"])
