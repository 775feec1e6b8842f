"""PyTorch's twins of snug's segmentation models, with the same parameter names."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn


class Fusion(nn.Module):
    def __init__(self, num_classes: int, kernel: int) -> None:
        super().__init__()
        net = torchvision.models.resnet50()
        self.stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
        self.stages = nn.ModuleList([net.layer1, net.layer2, net.layer3, net.layer4])
        self.head = nn.Sequential(*conv_norm_relu(3840, 256, kernel), nn.Conv2d(256, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        x, resized = self.stem(images), []
        for stage in self.stages:
            x = stage(x)
            with torch.autocast("cuda", enabled=False):  # autocast would widen the resize to FP32
                resized.append(F.interpolate(x, images.shape[2:], mode="bilinear"))
        return torch.as_tensor(self.head(torch.cat(resized, 1)))


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 3, sides: int = 2) -> list[nn.Module]:
    conv = getattr(nn, f"Conv{sides}d")(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return [conv, getattr(nn, f"BatchNorm{sides}d")(outputs), nn.ReLU(inplace=True)]


def named(**children: nn.Module) -> nn.Sequential:
    sequence = nn.Sequential()
    for name, child in children.items():
        sequence.add_module(name, child)
    return sequence


def double_conv(inputs: int, outputs: int, sides: int) -> nn.Module:
    layers = [*conv_norm_relu(inputs, outputs, 3, sides), *conv_norm_relu(outputs, outputs, 3, sides)]
    return named(double_conv=nn.Sequential(*layers))


class Up(nn.Module):
    def __init__(self, channels: int, sides: int) -> None:
        super().__init__()
        self.up = getattr(nn, f"ConvTranspose{sides}d")(2 * channels, channels, 2, stride=2)
        self.conv = double_conv(2 * channels, channels, sides)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.up(x)
        if x.shape != skip.shape:
            x = F.pad(x, [n for axis in range(x.ndim - 1, 1, -1) for n in (0, skip.shape[axis] - x.shape[axis])])
        return torch.as_tensor(self.conv(torch.cat([skip, x], 1)))


class UNet(nn.Module):
    def __init__(self, num_classes: int, sides: int = 2) -> None:
        super().__init__()
        inputs, width = (3, 64) if sides == 2 else (1, 32)
        self.inc = double_conv(inputs, width, sides)
        for level in range(1, 5):
            pool = getattr(nn, f"MaxPool{sides}d")(2)
            down = nn.Sequential(pool, double_conv(width << (level - 1), width << level, sides))
            self.add_module(f"down{level}", named(maxpool_conv=down))
            self.add_module(f"up{level}", Up(width << (4 - level), sides))
        self.outc = named(conv=getattr(nn, f"Conv{sides}d")(width, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        x, skips = self.inc(images), []
        for level in range(1, 5):
            skips.append(x)
            x = getattr(self, f"down{level}")(x)
        for level in range(1, 5):
            x = getattr(self, f"up{level}")(x, skips.pop())
        return torch.as_tensor(self.outc(x))


SEGMENTERS: dict[str, Callable[..., nn.Module]] = {
    "fusion": partial(Fusion, kernel=1),
    "fusion3x3": partial(Fusion, kernel=3),
    "unet": UNet,
}
