"""Trains the user's model with the user's optimizer, a batch at a time."""

import math
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from snug._batches import FlatBatch, flatten, to_array
from snug._engine import Engine
from snug._errors import BudgetError, InputError
from snug._native import native
from snug._optimizers import OptimizerReader
from snug._options import KEYWORDS, parse_keywords
from snug._padding import Padding, length_of, resized, usual_length
from snug._plan import Plan, Variant, modes_of, record_variant
from snug._scoring import Loss, Objective
from snug._weights import Weights

# Each planned shape adds a search to every later planning, and a little memory.
MOST_VARIANTS = 8


@dataclass(frozen=True)
class Evaluation:
    loss: float
    outputs: dict[str, torch.Tensor]
    losses: dict[str, float]


class Trainer:
    """Runs `loss(model, batch)`, its gradient and the optimizer's update inside `budget`.

    The trainer works on its own copy of the weights and of the optimizer's state, so the model stays on the CPU.
    `example` is a whole batch as the loader gives it. `lengths` are the numbers of tokens to plan for at once, to which
    batches with an `attention_mask` are padded. With `outputs=False`, `evaluate` gives only the loss and needs no room
    for more. `watch` names layers or outputs for `watched`. Further keywords are the command's options, such as
    `clip` and `min_micro_batch`.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        example: Any,
        *,
        loss: Loss | None = None,
        budget: str | int | None = None,
        device: str | torch.device = "auto",
        precision: str | torch.dtype | None = None,
        lengths: Iterable[int] = (),
        outputs: bool = True,
        watch: Sequence[str] = (),
        **options: Any,
    ) -> None:
        keywords = {"budget": budget, "device": device, "precision": precision, "seed": torch.initial_seed()}
        settings = parse_keywords(keywords | options, KEYWORDS)
        if any(tensor.is_meta for tensor in model.state_dict().values()):
            raise InputError("the model is on the meta device and so has no weights to train; snug.plan takes it")
        self._model = model
        self._objective = Objective.of(model, loss, outputs=outputs, watch=watch, rule=getattr(optimizer, "rule", None))
        self._reader = OptimizerReader(self._objective, optimizer)
        self._changes: list[str] = []  # the Python values that have changed since the recording
        self._last_call_changed = False
        self._weights = Weights(model)
        self._paddings: list[tuple[Any, Padding]] = []
        self._turn = threading.RLock()
        self._lengths = sorted(set(lengths))

        batch = flatten(example)
        self._batch_size = batch.samples
        self._engine = Engine(settings, self._weights, list(self._objective.watch))
        self._variants: list[Variant] = []  # the one that ran last is last
        self._plan([self._record(each, modes_of(model)) for each in self._at_lengths(batch)], batch.samples)

    @property
    def plan(self) -> Plan:
        """The plan that runs now."""
        with self._turn:
            return Plan(self._engine.trainer().plan())

    def step(self, batch: Any) -> native.Step:
        """Queues one update, with each layer in the mode that it is in. Reading the result's `loss` waits for it."""
        with self._turn:
            given, modes = flatten(batch), modes_of(self._model)
            if self._is_outdated() or not self._reader.is_current():
                self._record_again(given, modes)
            fitted = self._fit(given, modes)
            trainer = self._current()
            self._reader.send_changes(trainer)
            return trainer.step({name: to_array(tensor) for name, tensor in fitted.tensors.items()})

    def evaluate(self, batch: Any, *, average: bool = False) -> Evaluation:
        """The loss and the model's outputs in evaluation mode. `average` takes the moving average that `ema` keeps."""
        with self._turn:
            given = flatten(batch)
            if self._is_outdated():
                self._record_again(given, self._variants[-1].modes)
            fitted = self._fit(given, None)
            inputs = {name: to_array(tensor) for name, tensor in fitted.tensors.items()}
            loss, arrays, losses = self._current(average=average).evaluate(inputs)
            outputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
            if fitted is not given:
                outputs = self._padding_for(given).crop(outputs, length_of(given))
            return Evaluation(loss, outputs, losses)

    def watched(self, name: str) -> torch.Tensor:
        """What a layer or output that `watch` names gave in the last step or evaluation."""
        with self._turn:
            return torch.from_numpy(self._engine.trainer().watched(name))

    def gradient(self, name: str) -> torch.Tensor:
        """A parameter's gradient in the last step, before clipping."""
        with self._turn:
            return torch.from_numpy(self._engine.trainer().gradient(name)).view(self._model.get_parameter(name).shape)

    def state_dict(self, *, average: bool = False) -> dict[str, Any]:
        """The trained weights and buffers, as `model.load_state_dict` takes them."""
        with self._turn:
            return self._weights.read(self._engine.trainer(average=average))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads the weights into the model, and goes on from them."""
        with self._turn:
            self._model.load_state_dict(state)
            self._weights.send_weights(self._engine.trainer())

    def write_back(self) -> None:
        """Copies the weights into the model and the moments into the optimizer, for a checkpoint of your own."""
        with self._turn:
            self._weights.write_back(self._engine.trainer(), self._reader)

    def _current(self, *, average: bool = False) -> native.Trainer:
        if self._weights.is_stale(self._reader):
            self._weights.follow_model(self._engine.trainer(), self._reader)
        return self._engine.trainer(average=average)

    def _is_outdated(self) -> bool:
        changes = list(self._objective.readings.changes())
        if changes and self._last_call_changed:
            warnings.warn(
                f"{changes[0]} keeps changing, and each change plans the model again. A buffer of floats can be "
                "written between steps at no cost.",
                stacklevel=3,
            )
        self._last_call_changed = bool(changes)
        self._changes += changes
        return bool(self._changes)

    def _record_again(self, batch: FlatBatch, modes: list[bool]) -> None:
        """A value that the model reads has changed, layers have been frozen or unfrozen, or a group added."""
        self._weights.check_layers()
        earlier, self._reader = self._reader, OptimizerReader(self._objective, self._reader.optimizer)
        try:
            self._plan([self._record(each, modes) for each in self._at_lengths(batch)], batch.samples)
        except BaseException:
            self._reader = earlier
            raise
        if self._changes:
            self._changes, self._paddings = [], []

    def _record(self, batch: FlatBatch, modes: list[bool]) -> Variant:
        return record_variant(self._objective, list(self._reader.trained), batch, modes)

    def _at_lengths(self, example: FlatBatch) -> list[FlatBatch]:
        if not self._lengths:
            return [example]
        if not length_of(example) or self._lengths[0] < 1:
            raise InputError(
                "lengths= takes positive numbers, and batches with an 'attention_mask' of [samples,tokens]"
            )
        return [resized(example, length) for length in self._lengths]

    def _fit(self, batch: FlatBatch, modes: list[bool] | None) -> FlatBatch:
        """The batch as a planned variant takes it. If there is none, it plans one."""
        if self._use(batch, modes):
            return batch
        fitted = self._pad_or_plan(batch, modes)
        self._objective.readings.changes()  # those that the checks' own calls of the model made
        return fitted

    def _pad_or_plan(self, batch: FlatBatch, modes: list[bool] | None) -> FlatBatch:
        length = length_of(batch)
        padding = self._padding_for(batch)
        planned = sorted({variant.length for variant in self._variants if variant.length > length})
        # Unless the user chose the lengths, a batch is not padded to more than it would be planned at.
        reach = math.inf if self._lengths else usual_length(length)
        for target in [each for each in planned if each <= reach] if length else []:
            if (padded := padding.pad(batch, target)) and self._use(padded, modes):
                return padded
        fitted = padding.pad_as_usual(batch) or batch
        try:
            self._add(fitted, modes)
        except BudgetError as error:
            if fitted is batch:
                shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in batch.tensors.items())
                message = f"planning again for a batch of {shapes}: {error}"
                raise BudgetError(message, error.budget_bytes, error.minimum_budget_bytes) from None
            self._add(fitted := batch, modes)
        return fitted

    def _padding_for(self, batch: FlatBatch) -> Padding:
        """What has been shown about padding holds for one kind of batch, with the layers in the same modes."""
        situation = batch.kind, modes_of(self._model)
        if all(known != situation for known, _ in self._paddings):
            self._paddings.append((situation, Padding(self._objective)))
        return next(padding for known, padding in self._paddings if known == situation)

    def _use(self, batch: FlatBatch, modes: list[bool] | None) -> bool:
        variant = next((variant for variant in self._variants if variant.runs(batch, modes)), None)
        if variant:
            if batch.samples > self._batch_size:
                self._plan(self._variants, batch.samples)
            self._variants = [each for each in self._variants if each is not variant] + [variant]
        return variant is not None

    def _add(self, batch: FlatBatch, modes: list[bool] | None) -> None:
        new = self._record(batch, modes or self._variants[-1].modes)
        others = [old for old in self._variants if old.goes_with(new)][1 - MOST_VARIANTS :]
        try:
            self._plan([*others, new], batch.samples)
        except InputError:  # the new shape may use other weights, or give other outputs
            if not others:
                raise
            self._plan([new], batch.samples)

    def _plan(self, variants: list[Variant], samples: int) -> None:
        batch_size = max(samples, self._batch_size)
        self._engine.plan_for([variant.model for variant in variants], self._reader, batch_size)
        self._variants, self._batch_size = variants, batch_size
