"""The segmentation models against their twins in PyTorch, in float64."""

import subprocess

import pytest
import torch
import torch.nn.functional as F
from conftest import BUILD
from safetensors.torch import load_file, save_file
from segmentation import SEGMENTERS


@pytest.mark.parametrize(("name", "size"), [("fusion", (40, 33)), ("fusion3x3", (33, 12)), ("unet", (35, 22))])
def test_loss_and_gradients_match_at_any_budget(tmp_path, name, size):
    torch.manual_seed(0)
    model = SEGMENTERS[name](21)
    for key, gamma in model.named_parameters():
        if key.endswith("bn3.weight"):
            torch.nn.init.constant_(gamma, 0.05)  # keeps FP32 from being chaotic
    inputs, labels = torch.randn(3, 3, *size), torch.randint(21, (3, *size))
    labels[0, :5] = -100
    save_file(model.state_dict(), tmp_path / "weights")
    save_file({"inputs": inputs, "labels": labels}, tmp_path / "data")
    loss = F.cross_entropy(model.double()(inputs.double()), labels)
    loss.backward()

    def run(budget):
        command = [BUILD / "tests" / "dump_gradients", name, *map(str, size), budget, tmp_path]
        return float(subprocess.check_output(command)), load_file(tmp_path / "gradients")

    our_loss, ours = run("none")
    assert our_loss == pytest.approx(loss.item(), rel=1e-5)
    assert ours.keys() == model.state_dict().keys()
    errors = {key: float((ours[key] - p.grad).norm() / p.grad.norm()) for key, p in model.named_parameters()}
    worst = max(errors, key=errors.get)
    print(f"largest error: {errors[worst]:.1e} in {worst}")
    # Errors are near 1e-5, unless rounding flips a ReLU, which costs PyTorch's own FP32 up to 2% at these sizes.
    assert all(error <= 0.03 for error in errors.values()), worst

    ours = {key: value.clone() for key, value in ours.items()}
    tight_loss, tight = run("min")
    assert tight_loss == our_loss
    assert all(torch.equal(tight[key], value) for key, value in ours.items())
