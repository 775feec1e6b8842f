"""100 steps of each optimizer on given gradients, with clipping, groups and schedules, against torch.optim."""

import json
import subprocess

import pytest
import torch
from conftest import BUILD
from torch.optim import lr_scheduler

SIZES = {"body.0.weight": 300, "body.1.weight": 37, "body.10.weight": 8, "head.weight": 21, "head.bias": 1}
GROUPS = {"body.1": {"weight_decay": 0.2}, "body": {"lr": 0.003}, "head.bias": {"lr": 0.05, "weight_decay": 0}}
GROUP_OF = {"body.0.weight": "body", "body.1.weight": "body.1", "body.10.weight": "body", "head.bias": "head.bias"}

OPTIMIZERS = {
    "plain": {"lr": 0.02, "weight_decay": 0.01, "momentum": 0, "nesterov": False},
    "momentum": {"lr": 0.02, "weight_decay": 0.01, "momentum": 0.9, "nesterov": False},
    "nesterov": {"lr": 0.02, "weight_decay": 0.01, "momentum": 0.8, "nesterov": True},
    "adamw": {"lr": 0.01, "weight_decay": 0.05, "betas": (0.9, 0.999), "eps": 1e-8},
    "adam": {"lr": 0.01, "weight_decay": 0.05, "betas": (0.9, 0.999), "eps": 1e-8},
    "rmsprop-like": {"lr": 0.01, "weight_decay": 0, "betas": (0.0, 0.95), "eps": 1e-3},
}
CONTROLS = {
    "bare": {"clip": 0, "groups": {}, "schedule": "constant", "warmup": 0},
    "cosine": {"clip": 10, "groups": GROUPS, "schedule": "cosine", "period": 100, "warmup": 10},
    "step": {"clip": 10, "groups": GROUPS, "schedule": "step", "period": 15, "factor": 0.7, "warmup": 20},
}


def scheduler_for(optimizer, job):
    if job["schedule"] == "constant":
        return lr_scheduler.ConstantLR(optimizer, 1)
    warmup = lr_scheduler.LinearLR(optimizer, 1 / job["warmup"], total_iters=job["warmup"] - 1)
    if job["schedule"] == "step":
        return lr_scheduler.ChainedScheduler([warmup, lr_scheduler.StepLR(optimizer, job["period"], job["factor"])])
    cosine = lr_scheduler.CosineAnnealingLR(optimizer, job["period"] - job["warmup"])
    return lr_scheduler.SequentialLR(optimizer, [warmup, cosine], [job["warmup"]])


@pytest.mark.parametrize("controls", CONTROLS)
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_optimizer_matches_pytorch(kind, controls, device):
    torch.manual_seed(0)
    weights = {name: torch.randn(size) for name, size in SIZES.items()}
    # Their norms lie on both sides of the limit.
    steps = [{name: torch.randn(size) * scale for name, size in SIZES.items()} for scale in torch.rand(100)]
    job = OPTIMIZERS[kind] | CONTROLS[controls] | {"device": device, "weights": weights, "gradients": steps}
    job["coupled"] = kind == "adam"
    text = json.dumps(job, default=torch.Tensor.tolist)
    actual = json.loads(subprocess.check_output([BUILD / "tests" / "run_optimizer"], input=text, text=True))

    groups = [{"params": [weight]} | job["groups"].get(GROUP_OF.get(name), {}) for name, weight in weights.items()]
    adam = torch.optim.Adam if job["coupled"] else torch.optim.AdamW
    optimizer = (torch.optim.SGD if "momentum" in job else adam)(groups, **OPTIMIZERS[kind])
    scheduler = scheduler_for(optimizer, job)
    for gradients in steps:
        for name, weight in weights.items():
            weight.grad = gradients[name]
        if job["clip"]:
            torch.nn.utils.clip_grad_norm_(weights.values(), job["clip"])
        optimizer.step()
        scheduler.step()
    assert max((torch.tensor(actual[name]) - weight).abs().max() for name, weight in weights.items()) < 1e-5
