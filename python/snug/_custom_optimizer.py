"""An optimizer whose rule is the user's."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from snug._native import native
from snug._readings import Readings
from snug._tracing import export_module, simplify


@dataclass
class Update:
    """One parameter's update. The rule changes `weight` and its states in place, or assigns them."""

    weight: torch.Tensor
    gradient: torch.Tensor
    # These three are tensors of one number. The step counts from 1.
    lr: torch.Tensor
    weight_decay: torch.Tensor
    step: torch.Tensor
    states: dict[str, torch.Tensor]

    def state(self, name: str, shape: Sequence[int] | None = None) -> torch.Tensor:
        """A tensor that lasts from step to step. It starts as zeros, by default of the weight's shape."""
        if name not in self.states:
            self.states[name] = self.weight.new_zeros(self.weight.shape if shape is None else shape)
        return self.states[name]


class CustomOptimizer(torch.optim.Optimizer):
    """Applies `rule` to each parameter. A Trainer runs the rule in its arena, and `step` runs it in PyTorch."""

    def __init__(
        self, params: ParamsT, rule: Callable[[Update], None], lr: float = 1e-3, weight_decay: float = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.rule = rule

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                kept = self.state[weight]
                step = kept.pop("step", torch.zeros(())) + 1
                lr, decay = (torch.as_tensor(float(group[key])) for key in ("lr", "weight_decay"))
                self.rule(update := Update(weight.detach(), weight.grad, lr, decay, step, kept))
                weight.copy_(update.weight)
                kept["step"] = step


class RecordedRule:
    """A rule for weights of one shape."""

    def __init__(self, rule: Callable[[Update], None], shape: torch.Size, readings: Readings) -> None:
        given = (torch.ones(shape), torch.ones(shape), *(torch.ones(()) for _ in range(3)))
        states: dict[str, torch.Tensor] = {}
        rule(Update(given[0], given[1], given[2], given[3], given[4], states))
        self.state_shapes = {name: state.shape for name, state in states.items()}

        class Function(torch.nn.Module):
            def forward(self, *tensors: torch.Tensor) -> dict[str, Any]:
                weight, gradient, lr, decay, step, *kept = (tensor.clone() for tensor in tensors)
                update = Update(weight, gradient, lr, decay, step, dict(zip(states, kept, strict=True)))
                with readings.following():
                    rule(update)
                return {"<weight>": update.weight, **update.states}

        program = simplify(export_module(Function(), (*given, *map(torch.zeros, self.state_shapes.values()))))
        program.example_inputs = None
        with tempfile.TemporaryDirectory(prefix="snug-") as folder:
            torch.export.save(program, path := Path(folder, "rule.pt2"))
            self.native = native.UpdateRule(path)
