"""Imported models in strips and in tiles of tokens, against PyTorch on whole tensors."""

import torch
import torch.nn.functional as F
from conftest import BUILD
from imported import export, reference, run_snug, save_case, worst_error
from torch import nn


class Segmenter(nn.Module):
    """Nothing like the built-in ones: dilation, three kinds of norm, a gate, bilinear resizing and a Dice loss."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, padding=2, padding_mode="reflect"), nn.BatchNorm2d(8), nn.SiLU())
        self.down = nn.Sequential(
            nn.Conv2d(8, 16, 3, 2, 1),
            nn.InstanceNorm2d(16, affine=True),
            nn.GELU(),
            nn.AvgPool2d(3, 2, 1),
            nn.Conv2d(16, 16, 3, padding=3, dilation=3, groups=4),
            nn.GroupNorm(4, 16),
        )
        self.gate = nn.Conv2d(16, 16, 1)
        self.up = nn.ConvTranspose2d(16, 8, 4, 2, 1)
        self.head = nn.Conv2d(16, 5, 3, padding=1)

    def forward(self, inputs, labels):
        skip = self.stem(inputs)
        x = self.down(skip)
        x = self.up(x * self.gate(F.adaptive_avg_pool2d(x, 1)).sigmoid())
        logits = self.head(torch.cat([skip, F.interpolate(x, skip.shape[2:], mode="bilinear")], 1))
        p, target = logits.softmax(1), F.one_hot(labels, 5).permute(0, 3, 1, 2).float()
        dice = 1 - (2 * (p * target).sum((2, 3)) / (p + target).sum((2, 3))).mean()
        return dice + F.cross_entropy(logits, labels)


class Words(nn.Module):
    """It ends as Hugging Face's decoders do, with the tokens of all samples on one axis."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(211, 8)
        self.head = nn.Linear(8, 211)

    def forward(self, ids, labels):
        logits = self.head(self.embedding(ids).tanh())[:, :-1].contiguous().float()
        return F.cross_entropy(logits.view(-1, 211), labels[:, 1:].reshape(-1))


def check(folder, model, data, plan):
    save_case(folder, export(model, data), data)
    (ours,) = run_snug(BUILD, folder, 2, [plan])
    error, where = worst_error(ours, reference(model, data, list(data)))
    print(f"{ours['tiles']:.0f} tiles: the largest error is {error:.1e}, in {where}")
    assert error < 1e-4, where
    return ours["tiles"]


def test_an_imported_segmenter_has_no_seams(tmp_path):
    torch.manual_seed(0)
    data = {"inputs": torch.randn(2, 3, 61, 23), "labels": torch.randint(5, (2, 61, 23))}
    assert check(tmp_path, Segmenter(), data, "strips") == 6


def test_an_imported_models_logits_are_cut_along_the_tokens(tmp_path):
    torch.manual_seed(0)
    data = {"ids": torch.randint(211, (2, 45)), "labels": torch.randint(211, (2, 45))}
    assert check(tmp_path, Words(), data, "tiles") >= 16
