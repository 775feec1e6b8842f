#!/usr/bin/env python3
"""One layer of attention, forward and gradient: each kind of snug's kernels beside PyTorch's for the same cards."""

import argparse
import json
import subprocess

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

# As in attention_bench.cpp: sequences, tokens, heads, key heads, and the size of a head.
SHAPES = {
    "gpt2": (16, 1024, 12, 12, 64),
    "llama_1b": (8, 2048, 32, 8, 64),
    "llama_8b": (4, 2048, 32, 8, 128),
    "llama_8b_long": (1, 32768, 32, 8, 128),
    "vit_b_16": (128, 197, 12, 12, 64),
    "swin_t": (128 * 64, 49, 3, 3, 32),
}
# By snug's architecture. Only the efficient one trains a bias.
PEERS = {0: SDPBackend.CUDNN_ATTENTION, 86: SDPBackend.FLASH_ATTENTION, 75: SDPBackend.EFFICIENT_ATTENTION}


def snug_microseconds(program: str, cases: list[str]) -> dict[str, tuple[float, float]]:
    """A case is SHAPE/ARCHITECTURE."""
    command = [program, f"--benchmark_filter=attention_layer/({'|'.join(cases)})/", "--benchmark_format=json"]
    times = {}
    for row in json.loads(subprocess.check_output(command))["benchmarks"]:
        if "error_message" in row:
            raise SystemExit(f"{row['name']}: {row['error_message']}")
        times["/".join(row["name"].split("/")[1:3])] = row["forward_us"], row["gradient_us"]
    return times


def torch_microseconds(name: str, architecture: int, peer: SDPBackend) -> tuple[float, float]:
    sequences, tokens, heads, key_heads, size = SHAPES[name]
    if peer == SDPBackend.EFFICIENT_ATTENTION:
        key_heads = heads  # it has no grouped queries, so models repeat their keys for it
    dtype = torch.float16 if architecture == 75 else torch.bfloat16
    shapes = [(sequences, tokens, count, size) for count in (heads, key_heads, key_heads)]
    q, k, v = (torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True).transpose(1, 2) for shape in shapes)
    bias = torch.randn(1, heads, tokens, tokens).to(q).requires_grad_() if name == "swin_t" else None
    dy = torch.randn_like(q)
    torch.use_deterministic_algorithms(peer == SDPBackend.FLASH_ATTENTION)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    rounds = [[torch.Event("cuda", enable_timing=True) for _ in range(3)] for _ in range(9)]
    with sdpa_kernel(peer):
        for start, middle, end in rounds:
            torch.cuda._sleep(2_000_000)  # the host runs ahead meanwhile, so its launches are not timed
            start.record()
            y = F.scaled_dot_product_attention(q, k, v, bias, is_causal=tokens >= 1024, enable_gqa=heads != key_heads)
            middle.record()
            torch.autograd.grad(y, [x for x in (q, k, v, bias) if x is not None], dy)
            end.record()
    torch.cuda.synchronize()
    return 1e3 * min(a.elapsed_time(b) for a, b, _ in rounds), 1e3 * min(b.elapsed_time(c) for _, b, c in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", default="build/bench/snug_bench")
    parser.add_argument("--architectures", type=int, nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    arguments = parser.parse_args()

    cases = [f"{name}/{architecture}" for name in arguments.shapes for architecture in arguments.architectures]
    times = snug_microseconds(arguments.bench, cases)
    print("| Shape | Architecture | snug, us | PyTorch's kernel | PyTorch, us | Speed |\n|---|---|---|---|---|---|")
    for name in arguments.shapes:
        for architecture in arguments.architectures:
            peer = SDPBackend.EFFICIENT_ATTENTION if name == "swin_t" else PEERS[architecture]
            ours = times[f"{name}/{architecture}"]
            theirs = torch_microseconds(name, architecture, peer)
            torch.cuda.empty_cache()
            print(
                f"| `{name}` | {architecture or 'own'} | {ours[0]:,.0f} + {ours[1]:,.0f} | {peer.name.lower()} "
                f"| {theirs[0]:,.0f} + {theirs[1]:,.0f} | {sum(theirs) / sum(ours):.2f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
