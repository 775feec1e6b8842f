"""Focal, Dice and GIoU losses written from snug's ops, against PyTorch and torchvision in float64."""

import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from conftest import BUILD
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss


def one_hot(t):
    return (t["labels"][:, None] == torch.arange(4).view(4, 1, 1)).double()


def focal(t, logits):
    return sigmoid_focal_loss(logits, one_hot(t), reduction="sum") / one_hot(t).sum()


def softmax_focal(t, logits):
    counted = t["labels"] >= 0
    entropy = F.cross_entropy(logits, t["labels"].long(), reduction="none")[counted]
    return ((t["labels"][counted] + 1) / 10 * (1 - (-entropy).exp()) ** 1.5 * entropy).mean()


def dice(t, logits, axes=(2, 3)):
    p, target = logits.softmax(1), one_hot(t)
    return 1 - ((2 * (p * target).sum(axes) + 1) / (p.sum(axes) + target.sum(axes) + 1)).mean()


def giou(t, logits):
    def corners(x):
        return x.exp().movedim(1, -1)[t["scores"][:, 0] > 0] * torch.tensor([-1, -1, 1, 1])

    return generalized_box_iou_loss(corners(logits), corners(t["boxes"]), "mean", eps=0)


LOSSES = {
    "focal": focal,
    "softmax_focal": softmax_focal,
    "dice": dice,
    "batch_dice": lambda t, logits: dice(t, logits, (0, 2, 3)),
    "giou": giou,
    "several": lambda t, logits: focal(t, logits) + 2 * giou(t, logits) + 0.1 * t["head.bias"].square().sum(),
}


def check(run, loss_of):
    t = {name: torch.tensor(values).double().view(shape) for name, (shape, values) in run["tensors"].items()}
    weights = {name: t[name].requires_grad_() for name in run["gradients"]}
    loss = loss_of(t, F.conv2d(t["x"], t["head.weight"], t["head.bias"]))
    loss.backward()
    assert [run["loss"], run["evaluated"]] == pytest.approx([loss.item()] * 2, rel=1e-5)
    for name, weight in weights.items():
        assert (torch.tensor(run["gradients"][name]) - weight.grad.flatten()).norm() <= 1e-5 * weight.grad.norm()


def test_losses_match_pytorch_however_the_batch_is_split(device):
    results = json.loads(subprocess.check_output([BUILD / "tests" / "dump_losses", device], text=True))
    assert set(results) == set(LOSSES)
    for name, runs in results.items():
        coupled = name == "batch_dice"
        if device == "cpu":  # on a GPU, a model this small needs less than start-up does
            assert (runs["least"]["pieces"] == 1) == coupled, name
        if coupled:
            del runs["pieces"]  # asked for, and so each piece has its own ratio
        for run in runs.values():
            check(run, LOSSES[name])
