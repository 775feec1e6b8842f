#!/usr/bin/env python3
"""Fine-tunes a ResNet-18 on a part of Fashion-MNIST with 8-bit moments and with FP32 ones, in snug and in PyTorch.

All four take the same batches from the same weights, on the CPU, and print their held-out loss. It needs bitsandbytes.
"""

import argparse
import copy
import gzip
import importlib
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import load_file, save_file

BATCH = 32
RATE = 3e-4


def read_part(idx: Path, stem: str, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        contents = gzip.decompress((idx / f"{stem}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(contents[header:]), dtype=torch.uint8)

    photos = read("images-idx3", 16).view(-1, 1, 28, 28)[:count]
    return ((photos / 255 - 0.45) / 0.225).repeat(1, 3, 1, 1), read("labels-idx1", 8)[:count].long()


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares adamw8bit with AdamW on a pretrained ResNet-18.")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--idx", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--snug", type=Path, default=Path(__file__).parent.parent / "build" / "snug")
    arguments = parser.parse_args()
    x, y = read_part(arguments.idx, "train", BATCH * arguments.steps)
    held_x, held_y = read_part(arguments.idx, "t10k", 1000)
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=10)
    model.load_state_dict(load_file(arguments.weights) | model.fc.state_dict(prefix="fc."))

    with tempfile.TemporaryDirectory() as scratch:
        save_file(model.state_dict(), Path(scratch) / "start")
        tensors = {"inputs": x, "labels": y, "held_out.inputs": held_x, "held_out.labels": held_y}
        save_file(tensors, Path(scratch) / "data")
        job = f"train --model resnet18 --weights start --data data --batch {BATCH} --lr {RATE} --schedule cosine"
        job += " --no-shuffle --freeze-norm --device cpu --no-save --json --optimizer"
        for name in ["adamw8bit", "adamw"]:
            output = subprocess.check_output([arguments.snug, *job.split(), name], cwd=scratch)
            print(f"{name}: {json.loads(output.splitlines()[-1])['epochs'][0]['loss']:.4f}", flush=True)

    peers = {"bitsandbytes": importlib.import_module("bitsandbytes.optim").AdamW8bit, "PyTorch": torch.optim.AdamW}
    for name, kind in peers.items():
        peer = copy.deepcopy(model).eval()
        optimizer = kind(peer.parameters(), RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)
        for inputs, labels in zip(torch.split(x, BATCH), torch.split(y, BATCH), strict=True):
            optimizer.zero_grad()
            torch.autograd.backward(F.cross_entropy(peer(inputs), labels))
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            print(f"{name}'s {kind.__name__}: {F.cross_entropy(peer(held_x), held_y):.4f}", flush=True)


if __name__ == "__main__":
    main()
