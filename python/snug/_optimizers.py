"""Reads a `torch.optim` optimizer."""

from typing import Any

import torch

from snug._custom_optimizer import CustomOptimizer, RecordedRule
from snug._errors import InputError
from snug._native import native
from snug._scoring import Objective

Numbers = tuple[float, float, float | None, float | None, float | None]


class OptimizerReader:
    def __init__(self, objective: Objective, optimizer: torch.optim.Optimizer) -> None:
        if type(optimizer) not in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, CustomOptimizer):
            kind = f"{type(optimizer).__module__}.{type(optimizer).__name__}"
            raise InputError(
                f"the optimizer must be torch.optim.SGD, Adam or AdamW, or a snug.CustomOptimizer, not {kind}"
            )
        self.optimizer = optimizer
        names = {parameter: name for name, parameter in objective.model.named_parameters()}
        self._held = self._parameters()
        if any(parameter not in names for parameter, *_ in self._held):
            raise InputError(
                "the optimizer holds a parameter that is not the model's; put all that learns in one module"
            )
        self.trained = {names[parameter]: parameter for parameter, learns, _ in self._held if learns}
        if not self.trained:
            raise InputError("no parameter of the optimizer requires a gradient, which leaves nothing to learn")
        self._names = [[names[p] for p in group["params"] if p.requires_grad] for group in optimizer.param_groups]
        for setting in ("amsgrad", "maximize", "dampening"):
            if any(group.get(setting) for group in optimizer.param_groups):
                raise InputError(f"the optimizer's {setting} is not supported")
        decoupled = self._common("decoupled_weight_decay")
        self.kind = "sgd" if isinstance(optimizer, torch.optim.SGD) else "adamw" if decoupled else "adam"
        self._rules: dict[torch.Size, RecordedRule] = {}
        if isinstance(optimizer, CustomOptimizer):
            self.kind = "custom"
            for shape in {parameter.shape for parameter in self.trained.values()}:
                self._rules[shape] = RecordedRule(optimizer.rule, shape, objective.readings)
        self._sent = self._numbers()

    def moments(self, name: str) -> list[tuple[str, str, torch.Size]]:
        """What it keeps for a parameter: PyTorch's key, the library's name and the shape of each."""
        shape = self.trained[name].shape
        if self.kind == "sgd":
            return [("momentum_buffer", f"{name}.momentum", shape)]
        shapes = self._rules[shape].state_shapes if self._rules else {"exp_avg": shape, "exp_avg_sq": shape}
        return [(key, f"{name}.{key}", own) for key, own in shapes.items()]

    def describe(self, clip: float) -> native.Optimizer:
        """With the groups' present numbers."""
        self._sent = self._numbers()
        groups = [native.Group(str(i), self._names[i], *numbers) for i, numbers in self._sent.items()]
        rules = {name: self._rules[weight.shape].native for name, weight in self.trained.items() if self._rules}
        return native.Optimizer(self.kind, groups, self._common("nesterov"), clip, rules)

    def is_current(self) -> bool:
        """Whether the optimizer still trains the same parameters, in the same groups."""
        now = self._parameters()
        return len(now) == len(self._held) and all(
            a[0] is b[0] and a[1:] == b[1:] for a, b in zip(now, self._held, strict=True)
        )

    def send_changes(self, trainer: native.Trainer, *, everything: bool = False) -> None:
        """Passes on what a scheduler or the user has set since the last step."""
        for group, numbers in self._numbers().items():
            if everything or numbers != self._sent[group]:
                trainer.set_group(native.Group(str(group), [], *numbers))
                self._sent[group] = numbers
        # A scheduler would otherwise warn that the optimizer has not stepped.
        self.optimizer._opt_called = True  # type: ignore[attr-defined]

    def _parameters(self) -> list[tuple[torch.nn.Parameter, bool, int]]:
        groups = enumerate(self.optimizer.param_groups)
        return [(parameter, parameter.requires_grad, place) for place, group in groups for parameter in group["params"]]

    def _numbers(self) -> dict[int, Numbers]:
        groups = enumerate(self.optimizer.param_groups[: len(self._names)])
        return {place: _numbers_of(group) for place, group in groups if self._names[place]}

    def _common(self, setting: str) -> bool:
        values = {bool(group.get(setting)) for group in self.optimizer.param_groups}
        if len(values) > 1:
            raise InputError(f"the optimizer's groups must agree on {setting}")
        return values.pop()


def _numbers_of(group: dict[str, Any]) -> Numbers:
    momentum, beta2 = group.get("betas") or (group.get("momentum"), None)
    return (
        float(group["lr"]),
        float(group["weight_decay"]),
        momentum and float(momentum),
        beta2 and float(beta2),
        group.get("eps"),
    )
