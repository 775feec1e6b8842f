"""The ResNets, the trainer and the data against torchvision."""

import gzip
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import load_file, save_file

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def calm_resnet(name, classes=10):
    """A small last gamma in each block keeps FP32 from being chaotic."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, num_classes=classes)
    for block in model.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck | torchvision.models.resnet.BasicBlock):
            torch.nn.init.constant_(getattr(block, "bn3", block.bn2).weight, 0.05)
    return model


def save_data(path, samples, size):
    inputs, labels = torch.randn(samples, 3, size, size), torch.randint(10, (samples,))
    labels[1] = -100
    save_file({"inputs": inputs, "labels": labels}, path)
    return inputs.double(), labels


@pytest.mark.parametrize(
    ("name", "pieces", "fold"), [("resnet50", 1, "auto"), ("resnet50", 1, "always"), ("resnet18", 2, "auto")]
)
def test_two_fp32_steps_match_float64(snug, tmp_path, device, name, pieces, fold):
    model = calm_resnet(name)
    save_file(model.state_dict(), tmp_path / "start.safetensors")
    inputs, labels = save_data(tmp_path / "data.safetensors", 8 * pieces, 64)
    sgd = {"lr": 1e-2, "momentum": 0.9, "weight_decay": 1e-4}
    lines = snug.json(
        "train", model=name, device=device, precision="fp32", data="data.safetensors", batch=8 * pieces, micro_batch=8,
        steps=2, no_shuffle=True, budget="min", fold=fold, weights="start.safetensors",
        save_weights="end.safetensors", **sgd,
    )  # fmt: skip

    start = {key: value.clone() for key, value in model.double().state_dict().items()}
    optimizer = torch.optim.SGD(model.parameters(), **sgd)
    for line in lines[:2]:
        optimizer.zero_grad()
        loss = F.cross_entropy(torch.cat([model(piece) for piece in inputs.chunk(pieces)]), labels)
        loss.backward()
        optimizer.step()
        assert line["loss"] == pytest.approx(loss.item(), rel=1e-4)

    end = load_file(tmp_path / "end.safetensors")
    errors = {
        key: float((end[key].double() - expected).norm() / (expected - start[key]).double().norm())
        for key, expected in model.state_dict().items()
    }
    worst = max(errors, key=errors.get)
    print(f"largest error on {device}: {errors[worst]:.3%} of the change in {worst}")
    assert all(error <= 0.02 for error in errors.values()), worst


@pytest.mark.parametrize("freeze_norm", [False, True])
def test_two_steps_with_a_frozen_backbone_match(snug, tmp_path, device, freeze_norm):
    model = calm_resnet("resnet18")
    save_file(model.state_dict(), tmp_path / "start")
    inputs, labels = save_data(tmp_path / "data.safetensors", 8, 64)
    frozen = ["conv1", "bn1", "layer1", "layer2", "layer3", "layer4"]
    sgd = {"lr": 1e-2, "momentum": 0.9, "weight_decay": 1e-4}
    snug.json(
        "train", *[f"--freeze={name}" for name in frozen], *["--freeze-norm"] * freeze_norm, model="resnet18",
        device=device, precision="fp32", data="data.safetensors", batch=8, steps=2, budget="min", weights="start",
        save_weights="end", **sgd,
    )  # fmt: skip

    optimizer = torch.optim.SGD(model.double().train(not freeze_norm).fc.parameters(), **sgd)
    for _ in range(2):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()
    end = load_file(tmp_path / "end")
    error = max(float((end[key] - expected).abs().max()) for key, expected in model.state_dict().items())
    print(f"largest difference on {device}: {error:.1e}")
    assert error < 1e-5


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "mobilenet_v2"])
def test_initial_weights_are_torchvisions_in_name_shape_and_spread(snug, tmp_path, name):
    snug.json("train", model=name, device="cpu", data="synthetic", batch=1, size=32, steps=0, save_weights="w")
    ours, model = load_file(tmp_path / "w"), torchvision.models.get_model(name)
    for key, theirs in model.state_dict().items():
        assert (ours[key].shape, ours[key].dtype) == (theirs.shape, theirs.dtype), key
        if theirs.min() == theirs.max():
            assert torch.equal(ours[key], theirs), key
        else:
            noise = 4 / theirs.numel() ** 0.5  # four standard errors
            assert ours[key].std().item() == pytest.approx(theirs.std().item(), rel=max(0.02, noise)), key
            assert abs(ours[key].mean()) < noise * theirs.std(), key
    assert ours.keys() == model.state_dict().keys()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_eval_matches_from_weights_of_any_type(snug, tmp_path, device, dtype):
    model = calm_resnet("resnet18").eval().to(dtype)
    save_file(model.state_dict(), tmp_path / "w")
    inputs, labels = save_data(tmp_path / "data.safetensors", 11, 40)
    (result,) = snug.json(
        "eval", model="resnet18", device=device, precision="fp32", data="data.safetensors", weights="w", batch=4
    )
    logits = model.double()(inputs)
    assert result["samples"] == 10
    assert result["loss"] == pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-5)
    assert result["accuracy"] == (logits.argmax(1) == labels).sum().item() / 10


@pytest.mark.parametrize("size", [(28, 28), (75, 40), (20, 13)])
def test_fashion_mnist_is_resized_as_torchvision_does(snug, tmp_path, size):
    def first(name, header, count):
        with gzip.open(FASHION_MNIST / f"train-{name}-ubyte.gz") as file:
            return torch.frombuffer(bytearray(file.read(header + count)[header:]), dtype=torch.uint8)

    images = first("images-idx3", 16, 16 * 784).view(16, 1, 28, 28) / 255
    images = F.interpolate(images, size, mode="bilinear", antialias=True).expand(-1, 3, -1, -1)
    images = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(images)
    model = calm_resnet("resnet18")
    save_file(model.state_dict(), tmp_path / "w")
    job = {"model": "resnet18", "device": "cpu", "weights": "w", "batch": 16, "size": "{}x{}".format(*size), "steps": 1}
    expected = F.cross_entropy(model(images), first("labels-idx1", 8, 16).long())
    step, _ = snug.json("train", "--no-shuffle", "--no-eval", "--byte-images", **job)
    assert step["loss"] == pytest.approx(expected.item(), rel=3e-3)  # resized pixels are rounded to bytes
    step, _ = snug.json("train", "--no-shuffle", "--no-eval", **job)
    assert step["loss"] == pytest.approx(expected.item(), rel=1e-5)
