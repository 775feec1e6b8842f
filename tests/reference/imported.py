"""Compares an imported model with the PyTorch model that it came from. The tests and bench/survey.py share it."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

Inputs = dict[str, torch.Tensor]
Tensors = dict[str, torch.Tensor]


class Refused(Exception):
    """snug's InputError."""


def export(model: torch.nn.Module, example: Inputs, dynamic: bool = True) -> torch.export.ExportedProgram:
    shapes = {name: {0: torch.export.Dim.DYNAMIC} for name in example} if dynamic else None
    return torch.export.export(model, (), example, dynamic_shapes=shapes)


def tensors_in(result: object) -> list[torch.Tensor]:
    return [leaf for leaf in torch.utils._pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def loss_of(result: object, data: Inputs) -> torch.Tensor:
    """By snug's rule: the first scalar is the loss, or else the first output is scored against the labels."""
    tensors = tensors_in(result)
    scalar = next((tensor for tensor in tensors if tensor.ndim == 0), None)
    return torch.nn.functional.cross_entropy(tensors[0], data["labels"]) if scalar is None else scalar


def reference(model: torch.nn.Module, data: Inputs, names: Sequence[str]) -> Tensors:
    """What dump_imported saves of a step, which PyTorch takes here. `names` are the inputs that the model takes."""
    results = {"loss": loss_of(model(**{name: data[name].clone() for name in names}), data)}
    results["loss"].backward()
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            results["gradient " + name] = parameter.grad
    for name, buffer in model.named_buffers():
        if name in model.state_dict() and buffer.numel() > 0:
            results["untrained " + name] = buffer
    return {name: tensor.detach().float().contiguous().clone() for name, tensor in results.items()}


def save_case(folder: Path, program: torch.export.ExportedProgram, data: Inputs) -> None:
    torch.export.save(program, folder / "model.pt2")
    plain = {name: tensor.to(torch.uint8) if tensor.dtype == torch.bool else tensor for name, tensor in data.items()}
    save_file({name: tensor.contiguous().clone() for name, tensor in plain.items()}, folder / "data")


def run_snug(build: Path, folder: Path, batch: int, plans: Sequence[str]) -> list[Tensors]:
    done = subprocess.run(
        [build / "tests" / "dump_imported", folder, str(batch), *plans], capture_output=True, text=True
    )
    if done.returncode == 2:
        raise Refused(done.stderr)
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr}"
    return [load_file(folder / plan) for plan in plans]


def worst_error(ours: Tensors, theirs: Tensors) -> tuple[float, str]:
    """The largest relative error in norm, and where. A gradient counts against at least a hundredth of the largest
    one's norm, since some are 0 but for rounding, as that of a bias before a batch norm is."""
    gradients = [float(tensor.norm()) for name, tensor in theirs.items() if name.startswith("gradient ")]
    errors = []
    for name in theirs.keys() | {name for name in ours if name.startswith("gradient ")}:
        if name not in ours and not name.startswith("gradient "):
            return float("inf"), name
        # A parameter that gets no gradient is as good as one whose gradient is 0.
        one, other = ours.get(name, torch.zeros(())), theirs.get(name, torch.zeros(()))
        floor = max(gradients) / 100 if name.startswith("gradient ") else 1e-3
        error = (one.double() - other.double()).norm() / max(float(other.norm()), floor)
        errors.append((float(error.nan_to_num(float("inf"))), name))
    return max(errors)
