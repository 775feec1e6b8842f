#!/usr/bin/env python3
"""Times PyTorch's full training step for a torchvision model, a segmenter or BERT, and prints one line of JSON.

On a GPU the step has all that PyTorch offers for speed: channels-last, FP16 with a gradient scaler, cuDNN autotuning, a
fused optimizer, torch.compile and one CUDA graph, with inputs that never leave the card. On the CPU it is eager FP32.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

os.environ.setdefault("PYTORCH_ALLOC_CONF", "expandable_segments:True")

import torch
import torch._functorch.config
import torchvision
from bert import VOCABULARY, Bert
from other_models import OTHER_MODELS, SAMPLE_SHAPES
from segmentation import SEGMENTERS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

Step = Callable[[], None]
OWN_MODELS: dict[str, Any] = {**SEGMENTERS, **OTHER_MODELS, "bert_base": Bert}
ATTENTION = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def make_inputs(args: argparse.Namespace, layout: torch.memory_format) -> tuple[torch.Tensor | None, ...]:
    if args.model == "bert_base":
        ids = torch.randint(VOCABULARY, (args.batch, args.size), device=args.device)
        return ids, torch.zeros_like(ids), None if args.no_mask else torch.ones_like(ids)
    sample = SAMPLE_SHAPES[args.model](args.size) if args.model in SAMPLE_SHAPES else (3, args.size, args.size)
    images = torch.randn(args.batch, *sample, device=args.device)
    return (images.to(torch.float16 if args.device == "cuda" else torch.float32, memory_format=layout),)


def make_optimizer(args: argparse.Namespace, model: torch.nn.Module) -> torch.optim.Optimizer:
    if args.optimizer == "adamw":
        return torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=args.device == "cuda")
    return torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, weight_decay=1e-4, fused=True)


def make_step(args: argparse.Namespace, layout: torch.memory_format) -> Step:
    gpu = args.device == "cuda"
    if args.model in SAMPLE_SHAPES and layout == torch.channels_last:
        is_volume = len(SAMPLE_SHAPES[args.model](1)) == 4
        layout = torch.channels_last_3d if is_volume else torch.contiguous_format
    build = OWN_MODELS.get(args.model, partial(torchvision.models.get_model, args.model))
    if args.model.startswith(("vit", "mixer")):
        build = partial(build, image_size=args.size)
    model: Any = build(num_classes=args.classes)
    model.to(args.device, memory_format=layout)
    optimizer = make_optimizer(args, model)
    scaler = torch.GradScaler(args.device, init_scale=1024.0, enabled=gpu)
    if args.checkpoint:
        for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
            for block in stage:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)
    if gpu and not args.eager:
        torch._functorch.config.activation_memory_budget = args.activation_budget
        model = torch.compile(model)
    inputs = make_inputs(args, layout)
    pixels = (args.size, args.size) if args.model in SEGMENTERS else ()
    labels = torch.randint(args.classes, (args.batch, *pixels), device=args.device)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16, enabled=gpu):
            loss = torch.nn.functional.cross_entropy(model(*inputs), labels)
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(optimizer)
        scaler.update()

    return step


def median_ms(step: Step, wait: Step, steps_per_round: int) -> float:
    rounds = []
    for _ in range(7):
        wait()
        start = time.perf_counter()
        for _ in range(steps_per_round):
            step()
        wait()
        rounds.append((time.perf_counter() - start) * 1e3 / steps_per_round)
    return statistics.median(rounds[2:])


def time_gpu(args: argparse.Namespace) -> float:
    torch.backends.cudnn.benchmark = not args.compile_only
    torch.set_float32_matmul_precision("high")
    step = make_step(args, torch.channels_last)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream)  # the default stream cannot be captured
    step()
    if args.compile_only:
        return 0
    for _ in range(4):
        step()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return median_ms(graph.replay, torch.cuda.synchronize, 8)


def time_cpu(args: argparse.Namespace) -> float:
    layouts = (torch.contiguous_format, torch.channels_last)
    return min(median_ms(make_step(args, layout), lambda: None, 1) for layout in layouts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--size", type=int, default=224, help="tokens for BERT")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--optimizer", choices=["sgd", "adamw"], default="sgd")
    parser.add_argument("--attention", choices=ATTENTION, help="the only kernels that attention may use")
    parser.add_argument("--no-mask", action="store_true", help="give BERT no key mask, as flash attention takes none")
    parser.add_argument("--eager", action="store_true", help="do not compile")
    parser.add_argument("--checkpoint", action="store_true", help="recompute each block of a ResNet")
    parser.add_argument("--activation-budget", type=float, default=1.0, help="the compiler's share of activations")
    parser.add_argument("--compile-only", action="store_true", help="fill the compile cache and stop")
    args = parser.parse_args()
    with sdpa_kernel(ATTENTION[args.attention]) if args.attention else nullcontext():
        print(json.dumps({"step_ms": time_gpu(args) if args.device == "cuda" else time_cpu(args)}), flush=True)


if __name__ == "__main__":
    main()
