"""The dry run."""

import contextlib
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from snug._archive import record_graphs, write_archive
from snug._batches import FlatBatch, Shapes, flatten
from snug._errors import InputError
from snug._native import native
from snug._optimizers import OptimizerReader
from snug._options import PLAN_KEYWORDS, parse_keywords
from snug._padding import length_of
from snug._scoring import Loss, Objective
from snug._tracing import Guards, in_mode


class _Record(dict[str, Any]):
    """A JSON object whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Plan:
    """Has the keys of `snug plan --json` as attributes. Printing it gives the report."""

    fits: bool
    budget_bytes: int
    minimum_budget_bytes: int
    peak_bytes: int
    arena_bytes: int
    unconstrained_peak_bytes: int
    micro_batches: list[int]
    recomputed_ops: int
    bit_equal: bool
    step_ms: float

    def __init__(self, planned: native.Plan) -> None:
        self._planned = planned
        vars(self).update(json.loads(planned.json(), object_hook=_Record))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a plan has no '{name}'")

    def __str__(self) -> str:
        return self._planned.report().rstrip()

    def __repr__(self) -> str:
        return f"<snug.Plan: {self.peak_bytes} of {self.budget_bytes} bytes, about {self.step_ms:.3g} ms a step>"


@dataclass(frozen=True)
class Variant:
    """The model as it was recorded for one shape of batch."""

    model: native.Model
    kind: Any
    shapes: Shapes
    length: int  # in tokens, or 0
    training: Guards
    evaluation: Guards
    modes: list[bool]  # of the layers, in the training graph

    def runs(self, batch: FlatBatch, modes: list[bool] | None) -> bool:
        """`modes` is None for evaluation."""
        if batch.sample_shapes != self.shapes or batch.kind != self.kind or modes not in (None, self.modes):
            return False
        return (self.training if modes else self.evaluation).hold_for(batch.samples, self.shapes)

    def goes_with(self, other: "Variant") -> bool:
        """Whether one plan can hold both. The library tells its variants apart by their shapes alone."""
        return self.shapes != other.shapes and self.kind == other.kind and self.modes == other.modes


def modes_of(model: torch.nn.Module) -> list[bool]:
    return [module.training for module in model.modules()]


@contextlib.contextmanager
def _training_only(model: torch.nn.Module, names: Sequence[str]) -> Iterator[None]:
    """A parameter that the optimizer does not hold needs no gradient."""
    trained = set(names)
    flipped = [p for name, p in model.named_parameters() if p.requires_grad != (name in trained)]
    try:
        for parameter in flipped:
            parameter.requires_grad_(not parameter.requires_grad)
        yield
    finally:
        for parameter in flipped:
            parameter.requires_grad_(not parameter.requires_grad)


def record_variant(objective: Objective, trained: Sequence[str], example: FlatBatch, modes: list[bool]) -> Variant:
    model = objective.model
    with _training_only(model, trained), in_mode(model, None), tempfile.TemporaryDirectory(prefix="snug-") as folder:
        for module, mode in zip(model.modules(), modes, strict=True):
            module.training = mode
        graphs = record_graphs(objective, example)
        guards = [Guards(program, graphs.inputs) for program in (graphs.training, graphs.evaluation)]
        path = Path(folder) / "model.pt2"
        write_archive(graphs, path, with_parameters=False)
        try:
            imported = native.Model(path)
        except InputError as error:
            message = str(error).replace(f"'{path}'", "the model")
            if example.samples > 1 and not guards[0].hold_for(example.samples + 1, example.sample_shapes):
                message += "\nThe model or its loss fixes the number of samples, as int() and range() of it do."
            raise InputError(message) from None
    return Variant(imported, example.kind, example.sample_shapes, length_of(example), guards[0], guards[1], modes)


def plan(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    example: Any,
    *,
    loss: Loss | None = None,
    budget: str | int | None = None,
    device: str | torch.device = "auto",
    precision: str | torch.dtype | None = None,
    outputs: bool = True,
    watch: Sequence[str] = (),
    **options: Any,
) -> Plan:
    """What a Trainer with these arguments would run. The model may be on the meta device, and `device` a profile."""
    settings = parse_keywords({"budget": budget, "device": device, "precision": precision} | options, PLAN_KEYWORDS)
    objective = Objective.of(model, loss, outputs=outputs, watch=watch)
    reader = OptimizerReader(objective, optimizer)
    batch = flatten(example)
    variant = record_variant(objective, list(reader.trained), batch, modes_of(model))
    return Plan(
        native.Plan([variant.model], reader.describe(settings.clip), settings, batch.samples, list(objective.watch))
    )
