"""PyTorch's side of other_models.cpp."""

from collections.abc import Callable
from typing import Any

import torch
import torchvision
from torch import Tensor, nn


class WaveNet(nn.Module):
    def __init__(self, num_classes: int, width: int = 128) -> None:
        super().__init__()
        self.stem = nn.Conv1d(1, width, 8, 4, 2)
        self.gates = nn.ModuleList(nn.Conv1d(width, 2 * width, 3, 1, 2 ** (i % 8), 2 ** (i % 8)) for i in range(16))
        self.outs = nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(16))
        self.fc = nn.Linear(width, num_classes)

    def forward(self, x: Tensor) -> Any:
        x = self.stem(x)
        skips: Any = 0
        for gate, out in zip(self.gates, self.outs, strict=True):
            a, b = gate(x).chunk(2, 1)
            y = out(a.tanh() * b.sigmoid())
            x = (x + y) * 0.7071
            skips = skips + y
        return self.fc(torch.relu(x + skips).mean(2))


class MixerBlock(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(768), nn.LayerNorm(768)
        self.tokens = nn.Sequential(nn.Linear(tokens, 384), nn.GELU(), nn.Linear(384, tokens))
        self.channels = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))

    def forward(self, x: Tensor) -> Any:
        x = x + self.tokens(self.norm1(x).mT).mT
        return x + self.channels(self.norm2(x))


class Mixer(nn.Module):
    def __init__(self, num_classes: int, image_size: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 768, 16, 16)
        self.blocks = nn.Sequential(*(MixerBlock((image_size // 16) ** 2) for _ in range(12)), nn.LayerNorm(768))
        self.head = nn.Linear(768, num_classes)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.blocks(self.stem(x).flatten(2).mT).mean(1))


OTHER_MODELS: dict[str, Any] = {"wavenet": WaveNet, "r3d_18": torchvision.models.video.r3d_18, "mixer": Mixer}
SAMPLE_SHAPES: dict[str, Callable[[int], tuple[int, ...]]] = {
    "wavenet": lambda size: (1, size),
    "r3d_18": lambda size: (3, 16, size, size),
}
