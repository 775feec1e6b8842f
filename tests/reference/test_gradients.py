"""Whole models against their twins in PyTorch, in float64."""

import subprocess

import pytest
import torch
import torch.nn.functional as F
import torchvision
from conftest import BUILD
from kinks import clear_kinks
from safetensors.torch import load_file, save_file
from segmentation import SEGMENTERS, UNet
from torch import nn


def compare(folder, name, model, batch, loss_of):
    for key, gamma in model.named_parameters():
        if key.endswith("bn3.weight"):
            nn.init.constant_(gamma, 0.05)  # keeps FP32 from being chaotic
    start, loss = clear_kinks(model, lambda: loss_of(model))
    save_file(start, folder / "weights")
    save_file(batch, folder / "data")
    loss.backward()

    def run(budget):
        command = [BUILD / "tests" / "dump_gradients", name, *map(str, batch["inputs"].shape[2:]), budget, folder]
        our_loss, recomputed = map(float, subprocess.check_output(command).split())
        return our_loss, recomputed, {key: value.clone() for key, value in load_file(folder / "gradients").items()}

    our_loss, _, ours = run("none")
    assert our_loss == pytest.approx(loss.item(), rel=1e-5)
    assert ours.keys() == model.state_dict().keys()
    # A bias whose shift the next batch norm removes has no gradient, so it is measured against the others'.
    floor = 0.2 * torch.stack([p.grad.norm() for p in model.parameters()]).median()
    errors = {
        key: float((ours[key] - p.grad).norm() / max(p.grad.norm(), floor)) for key, p in model.named_parameters()
    }
    worst = max(errors, key=errors.get)
    assert all(error <= 1e-4 for error in errors.values()), worst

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


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize(
    ("name", "sample", "tile"),
    [("unet", (3, 53, 35), 19), ("resnet50", (3, 101, 67), 37), ("unet3d", (1, 51, 17, 18), 13)],
)
def test_strips_match_the_whole_picture(tmp_path, name, sample, tile, frozen):
    torch.manual_seed(0)
    model = {"unet": lambda: UNet(21), "resnet50": torchvision.models.resnet50, "unet3d": lambda: UNet(14, 3)}[name]()
    inputs = torch.randn(1, *sample)
    labels = torch.randint(14, (1,) if name == "resnet50" else (1, *sample[1:]))
    for key, gamma in model.named_parameters():
        if key.endswith("bn3.weight"):
            nn.init.constant_(gamma, 0.05)
    start, loss = clear_kinks(model.train(not frozen), lambda: F.cross_entropy(model(inputs.double()), labels))
    save_file(start, tmp_path / "weights")
    save_file({"inputs": inputs, "labels": labels}, tmp_path / "data")
    loss.backward()

    command = [BUILD / "tests" / "dump_gradients", name, *map(str, sample[-2:]), "none", tmp_path, str(tile)]
    our_loss = float(subprocess.check_output(command + ["frozen"] * frozen).split()[0])
    ours = load_file(tmp_path / "gradients")
    errors = torch.stack([(ours[key] - p.grad).norm() for key, p in model.named_parameters()])
    error = errors.norm() / torch.stack([p.grad.norm() for p in model.parameters()]).norm()
    print(f"{name}: the loss is off by {abs(our_loss / loss.item() - 1):.1e}, and the gradients by {error:.1e}")
    assert our_loss == pytest.approx(loss.item(), rel=1e-5)
    assert error < 1e-4


def test_mobilenets_loss_and_gradients_match_at_any_budget(tmp_path):
    torch.manual_seed(0)
    inputs, labels = torch.randn(4, 3, 96, 80), torch.randint(1000, (4,))
    batch, model = {"inputs": inputs, "labels": labels}, torchvision.models.mobilenet_v2(dropout=0)
    for name, gamma in model.named_parameters():
        if name.endswith("conv.0.1.weight"):
            nn.init.constant_(gamma, 3)  # so that some values pass 6
    compare(tmp_path, "mobilenet_v2", model, batch, lambda model: F.cross_entropy(model(inputs.double()), labels))
