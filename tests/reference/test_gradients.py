"""Whole models, and the example's detector, against their twins in PyTorch, in float64."""

import subprocess

import pytest
import torch
import torch.nn.functional as F
import torchvision
from conftest import BUILD
from safetensors.torch import load_file, save_file
from segmentation import SEGMENTERS
from torch import nn


def compare(folder, name, model, batch, loss_of):
    for key, gamma in model.named_parameters():
        if key.endswith("bn3.weight"):
            nn.init.constant_(gamma, 0.05)  # keeps FP32 from being chaotic
    save_file(model.state_dict(), folder / "weights")
    save_file(batch, folder / "data")
    loss = loss_of(model.double())
    loss.backward()

    def run(budget):
        command = [BUILD / "tests" / "dump_gradients", name, *map(str, batch["inputs"].shape[2:]), budget, folder]
        our_loss, recomputed = map(float, subprocess.check_output(command).split())
        return our_loss, recomputed, {key: value.clone() for key, value in load_file(folder / "gradients").items()}

    our_loss, _, ours = run("none")
    assert our_loss == pytest.approx(loss.item(), rel=1e-5)
    assert ours.keys() == model.state_dict().keys()
    # A bias whose shift the next batch norm removes has no gradient, so it is measured against the others'.
    floor = 1e-3 * torch.stack([p.grad.norm() for p in model.parameters()]).median()
    errors = {
        key: float((ours[key] - p.grad).norm() / max(p.grad.norm(), floor)) for key, p in model.named_parameters()
    }
    worst = max(errors, key=errors.get)
    # Errors are near 1e-5, unless rounding flips a ReLU, which costs PyTorch's own FP32 up to 2% at these sizes.
    assert all(error <= 0.03 for error in errors.values()), worst

    tight_loss, recomputed, tight = run("min")
    print(f"{name}: largest error {errors[worst]:.1e} in {worst}; {recomputed:.0f} ops recomputed")
    assert tight_loss == our_loss and recomputed > 0
    assert all(torch.equal(tight[key], value) for key, value in ours.items())


@pytest.mark.parametrize(("name", "size"), [("fusion", (56, 47)), ("fusion3x3", (49, 28)), ("unet", (67, 54))])
def test_a_segmenters_loss_and_gradients_match_at_any_budget(tmp_path, name, size):
    torch.manual_seed(0)
    inputs, labels = torch.randn(3, 3, *size), torch.randint(21, (3, *size))
    labels[0, :5] = -100
    batch = {"inputs": inputs, "labels": labels}
    compare(tmp_path, name, SEGMENTERS[name](21), batch, lambda model: F.cross_entropy(model(inputs.double()), labels))


def test_mobilenets_loss_and_gradients_match_at_any_budget(tmp_path):
    torch.manual_seed(0)
    inputs, labels = torch.randn(4, 3, 96, 80), torch.randint(1000, (4,))
    batch, model = {"inputs": inputs, "labels": labels}, torchvision.models.mobilenet_v2(dropout=0)
    for name, gamma in model.named_parameters():
        if name.endswith("conv.0.1.weight"):
            nn.init.constant_(gamma, 3)  # so that some values pass 6
    compare(tmp_path, "mobilenet_v2", model, batch, lambda model: F.cross_entropy(model(inputs.double()), labels))


def conv(inputs, outputs=32, kernel=3, stride=1):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


class Head(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.conv = nn.ModuleList(conv(32) for _ in range(2))
        self.norm = nn.ModuleList(nn.GroupNorm(4, 32) for _ in range(2))
        self.out = conv(32, outputs)

    def forward(self, levels):
        for layer, norm in zip(self.conv, self.norm, strict=True):
            levels = [norm(layer(level)).relu() for level in levels]
        return torch.cat([self.out(level).flatten(2) for level in levels], 2)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = torchvision.models.resnet50()
        del self.backbone.fc
        lateral = nn.ModuleList(conv(512 << i, kernel=1) for i in range(3))
        output = nn.ModuleList(conv(32) for _ in range(3))
        self.pyramid = nn.ModuleDict(
            {"lateral": lateral, "output": output, "p6": conv(32, stride=2), "p7": conv(32, stride=2)}
        )
        self.classes, self.boxes = Head(3), Head(5)

    def forward(self, pixels):
        net, pyramid = self.backbone, self.pyramid
        x = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(pixels.double() / 255)
        x = net.layer1(net.maxpool(net.bn1(net.conv1(x)).relu()))
        sums = [
            lateral(x := layer(x))
            for lateral, layer in zip(pyramid.lateral, [net.layer2, net.layer3, net.layer4], strict=True)
        ]
        for i in (1, 0):
            sums[i] = sums[i] + F.interpolate(sums[i + 1], sums[i].shape[2:])
        levels = [output(level) for output, level in zip(pyramid.output, sums, strict=True)]
        levels.append(pyramid.p6(levels[-1]))
        levels.append(pyramid.p7(levels[-1].relu()))
        return self.classes(levels), self.boxes(levels)


def test_the_detectors_loss_and_gradients_match_at_any_budget(tmp_path):
    torch.manual_seed(0)
    size = (100, 166)
    locations = sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in (8, 16, 32, 64, 128))
    positive = torch.rand(2, locations) < 0.2
    batch = {
        "inputs": torch.randint(256, (2, 3, *size), dtype=torch.uint8),
        "labels": torch.where(positive, torch.randint(3, positive.shape), -100),
        "boxes": 0.5 + 3 * torch.rand(2, 4, locations),
        "centres": (0.1 + 0.9 * torch.rand(2, 1, locations)) * positive[:, None],
    }

    def corners(sides):
        return sides.transpose(1, 2)[positive] * torch.tensor([-1, -1, 1, 1])

    def loss_of(model):
        logits, regressed = model(batch["inputs"])
        target = (batch["labels"][:, None] == torch.arange(3)[:, None]).double()
        focal = torchvision.ops.sigmoid_focal_loss(logits, target, reduction="sum")
        giou = torchvision.ops.generalized_box_iou_loss(
            corners(regressed[:, :4].exp()), corners(batch["boxes"].double()), "sum"
        )
        centres = F.binary_cross_entropy_with_logits(
            regressed[:, 4][positive], batch["centres"][:, 0][positive].double(), reduction="sum"
        )
        return (focal + giou + centres) / positive.sum()

    compare(tmp_path, "detector", Detector(), batch, loss_of)
