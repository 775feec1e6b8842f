"""The examples of distillation, diffusion and contrastive training, each at its smallest budget, against PyTorch."""

import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from conftest import BUILD
from safetensors.torch import load_file, save_file
from torch import nn

STEPS = 8


def run_example(name, folder, data, start, *inputs):
    """Each step's printed numbers, and the weights that it saves."""
    save_file(data, folder / "data")
    save_file(start.state_dict(), folder / "start")
    command = [BUILD / "examples" / name, "cpu", "data", *inputs, "out", str(STEPS), "start"]
    lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    return [[float(word) for word in line.split()[1::2]] for line in lines], load_file(folder / "out")


def groups_of(model):
    decays = {p for name, p in model.named_parameters() if name.endswith("weight")}
    plain = [p for p in model.parameters() if p not in decays]
    return [{"params": list(decays)}, {"params": plain, "weight_decay": 0}]


def take_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def assert_same_weights(ours, model):
    for name, weight in model.state_dict().items():
        torch.testing.assert_close(ours[name], weight, atol=2e-5, rtol=1e-4, msg=name)


def test_distillation(tmp_path):
    torch.manual_seed(0)
    teacher = torchvision.models.resnet18(num_classes=5)
    x, y = torch.randn(6, 3, 32, 40), torch.arange(6) % 5
    teacher(x)  # moves its statistics
    save_file(teacher.eval().state_dict(), tmp_path / "teacher")
    layers = [nn.Conv2d(a, b, 3, 2, 1, bias=False) for a, b in [(3, 16), (16, 32), (32, 64)]]
    model = nn.ModuleDict({"student": nn.ModuleList([*layers, nn.Linear(64, 5)])})
    printed, ours = run_example("distill", tmp_path, {"inputs": x, "labels": y}, model, "teacher")

    optimizer = torch.optim.SGD(groups_of(model), 0.01, 0.9, weight_decay=1e-3)
    taught = F.softmax(teacher(x).detach() / 4, 1)
    for numbers in printed:
        features = x
        for layer in layers:
            features = layer(features).relu()
        logits = model.student[3](features.mean((2, 3)))
        parts = [F.cross_entropy(logits, y), 16 * F.kl_div(F.log_softmax(logits / 4, 1), taught, reduction="batchmean")]
        take_step(optimizer, sum(parts))
        norm = nn.utils.get_total_norm([p.grad for p in model.parameters()])
        assert numbers == pytest.approx([value.item() for value in (*parts, norm)], rel=1e-4, abs=1e-5)
    assert len(printed) == STEPS
    assert_same_weights(ours, model)
    assert all(torch.equal(ours["teacher." + name], weight) for name, weight in teacher.state_dict().items())


def random_bits(key, place):
    bits = np.uint64(key) + (np.asarray(place, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


def random_key(seed, name):
    key = random_bits(seed, 0)
    for letter in name.encode():
        key = random_bits(key, letter)
    return key


@np.errstate(over="ignore")
def uniform(op, step, count, index=0):
    """The stream behind rand and randn, which saved runs depend on. Pictures take it with their channels last."""
    place = np.arange(count, dtype=np.uint64)
    key, step_key = random_key(random_key(0, op), ""), random_bits(random_key(0, "dropout"), step)
    high, low = (
        random_bits(step_key ^ random_bits(key, 2 * index + half), place // 4) >> (place % 4 * 16) & 0xFFFF
        for half in (0, 1)
    )
    return torch.tensor((high * 128 + low // 512 + 0.5) / 2**23).float()


def test_diffusion_with_a_moving_average(tmp_path):
    torch.manual_seed(0)
    x = torch.randn(1, 2, 6, 7).repeat(5, 1, 1, 1)  # alike, so that shuffling does not matter
    convs = {name: nn.Conv2d(a, b, 3, padding=1) for name, a, b in [("in", 2, 16), ("middle", 16, 16), ("out", 16, 2)]}
    model = nn.ModuleDict(convs | {"time": nn.Linear(8, 16), "norm": nn.GroupNorm(4, 16)})
    printed, ours = run_example("diffusion", tmp_path, {"inputs": x}, model)

    optimizer = torch.optim.Adam(model.parameters())
    average = torch.optim.swa_utils.AveragedModel(model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(0.9))
    for step, (our_loss,) in enumerate(printed):
        time = uniform("rand", step, 5)[:, None]
        radius, turn = (uniform("randn", step, x.numel(), index) for index in (0, 1))
        noise = ((-2 * radius.log()).sqrt() * torch.cos(2 * torch.pi * turn)).view(5, 6, 7, 2).permute(0, 3, 1, 2)
        angle, phases = time[..., None, None] * torch.pi / 2, time * torch.tensor([1, 4, 16, 64])
        h = model["in"](angle.cos() * x + angle.sin() * noise)
        h = h + model.time(torch.cat([phases.sin(), phases.cos()], 1))[..., None, None]
        loss = F.mse_loss(model.out(F.silu(h + model.middle(F.silu(model.norm(h))))), noise)
        take_step(optimizer, loss)
        average.update_parameters(model)
        assert our_loss == pytest.approx(loss.item(), rel=1e-4)
    assert_same_weights(ours, average.module)


def test_contrastive_training_on_a_short_batch(tmp_path):
    torch.manual_seed(0)
    data = {"a": torch.randn(50, 20), "b": torch.randn(50, 20)}
    model = nn.ModuleDict({name: nn.Sequential(nn.Linear(20, 128), nn.GELU(), nn.Linear(128, 16)) for name in data})
    model.log_scale = nn.Parameter(torch.tensor(2.0))
    printed, ours = run_example("contrastive", tmp_path, data, model)

    optimizer = torch.optim.AdamW(groups_of(model), weight_decay=0.2)
    for step, (our_loss,) in enumerate(printed):
        for group in optimizer.param_groups:
            group["lr"] = 1e-3 * min(step + 1, 5)
        a, b = (F.normalize(model[name](rows)) for name, rows in data.items())
        logits, labels = a @ b.T * model.log_scale.exp(), torch.arange(50)
        loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
        take_step(optimizer, loss)
        assert our_loss == pytest.approx(loss.item(), rel=1e-4)
    assert_same_weights(ours, model)
