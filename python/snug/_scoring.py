"""Joins a model and its loss into the one module that is recorded."""

import builtins
import contextlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch

from snug._batches import FlatBatch, Tensors
from snug._errors import InputError
from snug._readings import Readings

Loss = Callable[[Any, Any], torch.Tensor | Mapping[str, torch.Tensor]]

# What `Scored` puts before the names of the model's weights.
PREFIX = "model."
# By this the library knows an output as a part of the loss.
LOSS_PART = "loss: "


def default_loss(model: torch.nn.Module, batch: Any) -> torch.Tensor:
    if isinstance(batch, Mapping):
        result = model(**batch)
        loss = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
        if not isinstance(loss, torch.Tensor):
            raise InputError("model(**batch) gives no loss; put 'labels' in the batch, or pass loss=")
        return loss
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        raise InputError("a batch that is not a dict or a pair of inputs and labels needs loss=")
    result = model(batch[0])
    return torch.nn.functional.cross_entropy(getattr(result, "logits", result), batch[1])


def _name_outputs(result: Any, samples: int | torch.SymInt, name: str = "") -> Tensors:
    """The tensors in a model's result that have a row for each sample."""
    if isinstance(result, torch.Tensor):
        # Comparing the sizes themselves would tie the graph to this number of samples.
        return {name or "logits": result} if result.dim() and str(result.shape[0]) == str(samples) else {}
    if isinstance(result, Mapping):
        parts = {str(key): part for key, part in result.items()}
    elif isinstance(result, list | tuple):
        parts = {str(i) if name else f"output_{i}" if i else "logits": part for i, part in enumerate(result)}
    else:
        return {}
    outputs: Tensors = {}
    for key, part in parts.items():
        outputs |= _name_outputs(part, samples, f"{name}.{key}" if name else key)
    return outputs


@dataclass
class Objective:
    """All that is recorded, but for the batch."""

    model: torch.nn.Module
    loss: Loss
    readings: Readings
    outputs: bool = True
    watch: Sequence[str] = ()
    # The layers' numbers that the last recorded call changed, with their new values.
    moved: dict[tuple[str, str], float] = field(default_factory=dict)

    @staticmethod
    def of(
        model: torch.nn.Module,
        loss: Loss | None,
        *,
        outputs: bool = True,
        watch: Sequence[str] = (),
        **functions: object,
    ) -> "Objective":
        names = [watch] if isinstance(watch, str) else list(watch)
        return Objective(model, loss or default_loss, Readings(model, loss=loss, **functions), outputs, names)


class Scored(torch.nn.Module):
    """A function from a batch's tensors to the loss, the watched tensors, and if asked the model's first result."""

    def __init__(self, objective: Objective, example: FlatBatch, *, outputs: bool) -> None:
        super().__init__()
        self.model = objective.model
        self.wants_outputs = outputs
        self.frees_samples = False
        # Export puts a module's attributes back as they were, and would take a loss that is a module for a layer.
        self.given: Callable[[], tuple[Objective, FlatBatch]] = lambda: (objective, example)

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        share_samples(tensors)
        objective, example = self.given()
        batch = example.with_tensors(dict(zip(example.tensors, tensors, strict=True))).rebuild()
        layers = dict(self.model.named_modules())
        results: dict[str, Any] = {}
        with contextlib.ExitStack() as stack:
            for name in {"", *objective.watch} & layers.keys():
                stack.enter_context(layers[name].register_forward_hook(_keeping(results, name)))
            if torch.compiler.is_exporting():
                stack.enter_context(_checking_python(objective, layers))
            if self.frees_samples:
                stack.enter_context(mock.patch.object(builtins, "len", _symbolic_len))
                stack.enter_context(mock.patch.object(torch.Tensor, "fill_diagonal_", _symbolic_fill_diagonal))
            losses = _name_losses(objective.loss(self.model, batch))
        if torch.compiler.is_exporting():
            _refuse_own_gradients(list(losses.values()))
        outputs = _name_outputs(results.pop("", None), tensors[0].shape[0])
        outputs.pop("loss", None)
        watched = {name: _first_tensor(name, results.get(name, outputs.get(name))) for name in objective.watch}
        return losses | watched | (outputs if self.wants_outputs else {})


def _keeping(results: dict[str, Any], name: str) -> Callable[..., None]:
    def keep(_layer: torch.nn.Module, _arguments: Any, result: Any) -> None:
        # A later op may work in place.
        results.setdefault(name, _first_tensor(name, result).clone() if name else result)

    return keep


def _first_tensor(name: str, result: Any) -> torch.Tensor:
    tensors = [leaf for leaf in torch.utils._pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    if not tensors:
        raise InputError(
            f"cannot watch '{name}': it is no output, and no layer that gives a tensor in both training and evaluation"
        )
    return tensors[0]


def _name_losses(given: Any) -> Tensors:
    parts = dict(given) if isinstance(given, Mapping) and given else {"": given}
    for name, part in parts.items():
        if not isinstance(part, torch.Tensor) or part.numel() != 1 or not part.is_floating_point():
            what = f"a {part.dtype} of shape {list(part.shape)}" if isinstance(part, torch.Tensor) else type(part)
            raise InputError(f"the loss{f' {name!r}' if name else ''} must be a tensor of one float, not {what}")
    return {
        f"{LOSS_PART}{name}" if len(parts) > 1 else "loss": part.reshape(()) if part.dim() else part
        for name, part in parts.items()
    }


def _symbolic_len(items: Any, plain: Callable[[Any], int] = len) -> Any:
    """Python's own must give a number, and so fixes the size of the batch."""
    return items.shape[0] if isinstance(items, torch.Tensor) and items.dim() else plain(items)


def _symbolic_fill_diagonal(x: torch.Tensor, fill_value: float, wrap: bool = False) -> torch.Tensor:
    """So does PyTorch's own."""
    if x.dim() != 2 or wrap:
        return torch._C.TensorBase.fill_diagonal_(x, fill_value, wrap)
    return x.masked_fill_(torch.eye(x.shape[0], x.shape[1], dtype=torch.bool, device=x.device), fill_value)


@contextlib.contextmanager
def _checking_python(objective: Objective, layers: dict[str, torch.nn.Module]) -> Iterator[None]:
    def numbers() -> dict[tuple[str, str], float]:
        pairs = (((name, key), value) for name, layer in layers.items() for key, value in vars(layer).items())
        return {place: value for place, value in pairs if type(value) in (int, float)}

    randomness, before = _host_randomness(), numbers()
    with objective.readings.following():
        yield
    objective.moved = {place: value for place, value in numbers().items() if before.get(place, value) != value == value}
    if _host_randomness() != randomness:
        raise InputError(
            "the model or its loss draws from Python's or NumPy's random numbers, and every step would repeat that one "
            "draw; use torch.rand, or draw in the loader"
        )


def share_samples(tensors: tuple[torch.Tensor, ...]) -> None:
    """Export would give each input's first axis a symbol of its own."""
    for tensor in tensors[1:]:
        torch._check(tensor.shape[0] == tensors[0].shape[0])


def _host_randomness() -> tuple[Any, ...]:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


def _refuse_own_gradients(losses: list[torch.Tensor]) -> None:
    """Export keeps only the forward half of an autograd.Function."""
    waiting, seen = [loss.grad_fn for loss in losses], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            raise InputError(
                f"the model has a gradient of its own, {type(node).__name__}, which torch.export would lose. Write it "
                "with detach(), as in x + (x.round() - x).detach(), and remove backward hooks and checkpointing"
            )
        waiting.extend(following for following, _ in node.next_functions)
