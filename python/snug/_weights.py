"""Moves weights and the optimizer's state between PyTorch and the library."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from snug._batches import to_array
from snug._errors import InputError
from snug._native import native
from snug._optimizers import MOMENTS, OptimizerReader


class Weights:
    """Tensors go one at a time, so that the host never holds a second copy of the model but for `read`'s."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.trained: set[str] = set()  # now or earlier; the model's copies of the other parameters are the true ones
        self._model = model
        self._parameters = dict(model.named_parameters())
        self._versions: dict[str, int] = {}  # of the parameters, when they last agreed with the trainer's
        self._sent_state: object = None
        self._stepped_since = 0  # the trainer's steps at that time

    def send_weights(self, trainer: native.Trainer) -> None:
        self._send(trainer, self._model.state_dict())
        self._note_agreement(trainer)

    def send_untrained(self, trainer: native.Trainer) -> None:
        self._send(trainer, self._parameters.keys() - self.trained)

    def send_moments(self, trainer: native.Trainer, reader: OptimizerReader) -> None:
        states = self._sent_state = reader.optimizer.state
        if not states and not trainer.steps:
            return
        updates = max((float(state.get("step", 1)) for state in states.values()), default=0.0)
        trainer.set_optimizer_state("updates", to_array(torch.tensor([updates])))
        for name, key, suffix, _ in self._moments(trainer, reader):
            parameter = self._parameters[name]
            state = states.get(parameter, {})
            moment = state.get(key)
            trainer.set_optimizer_state(
                name + suffix, to_array(torch.zeros_like(parameter) if moment is None else moment)
            )
            if reader.kind != "sgd":
                trainer.set_optimizer_state(f"{name}.step", to_array(torch.tensor([float(state.get("step", 0))])))

    def is_stale(self, reader: OptimizerReader) -> bool:
        """Whether anything was written to the model's parameters, or loaded into the optimizer."""
        versions = {name: parameter._version for name, parameter in self._parameters.items()}
        return versions != self._versions or reader.optimizer.state is not self._sent_state

    def follow_model(self, trainer: native.Trainer, reader: OptimizerReader) -> None:
        """Notices a checkpoint that was loaded into the model or the optimizer after the trainer was made."""
        if reader.optimizer.state is not self._sent_state:  # load_state_dict replaces it
            self.send_moments(trainer, reader)
        changed = [name for name, parameter in self._parameters.items() if parameter._version != self._versions[name]]
        if not changed:
            return
        if trainer.steps == self._stepped_since:
            self.send_weights(trainer)
            return
        known = set(trainer.weight_names())
        for name in changed:
            if name in known and name not in self.trained:
                self._send(trainer, [name])
            elif name in known and not torch.equal(
                self._read(trainer, name, self._parameters[name]), self._parameters[name].cpu()
            ):
                raise InputError(
                    f"the model's {name} was changed, but the trainer has its own, newer copy. Call "
                    "trainer.write_back() before you change weights, or trainer.load_state_dict() to replace them"
                )
        self._versions = {name: parameter._version for name, parameter in self._parameters.items()}

    def read(self, trainer: native.Trainer) -> dict[str, Any]:
        state = self._model.state_dict(keep_vars=True)
        copies = {id(state[name]): self._read(trainer, name, state[name]) for name in self._changing(trainer)}
        for name, value in state.items():
            if isinstance(value, torch.Tensor):
                state[name] = copies.get(id(value), value.detach())
        return state

    def write_back(self, trainer: native.Trainer, reader: OptimizerReader) -> None:
        state = self._model.state_dict()
        for name in self._changing(trainer):
            state[name].copy_(self._read(trainer, name, state[name]))
        self._note_agreement(trainer)
        for name, key, _, moment in self._moments(trainer, reader) if trainer.steps else []:
            parameter = self._parameters[name]
            kept = reader.optimizer.state[parameter]
            kept[key] = moment.view(parameter.shape).to(parameter)
            if reader.kind != "sgd":
                kept["step"] = torch.tensor(trainer.optimizer_state(f"{name}.step").item())

    def _note_agreement(self, trainer: native.Trainer) -> None:
        self._versions = {name: parameter._version for name, parameter in self._parameters.items()}
        self._stepped_since = trainer.steps

    def _send(self, trainer: native.Trainer, names: Iterable[str]) -> None:
        state = self._model.state_dict()
        for name in set(names) & set(trainer.weight_names()):
            trainer.set_weight(name, to_array(state[name].float()))

    @staticmethod
    def _moments(trainer: native.Trainer, reader: OptimizerReader) -> Iterator[tuple[str, str, str, torch.Tensor]]:
        """Each with its parameter's name, PyTorch's key and the library's suffix."""
        for name in reader.trained:
            for key, suffix in MOMENTS[reader.kind].items():
                try:
                    moment = trainer.optimizer_state(name + suffix)
                except InputError:  # the loss does not depend on it, `freeze` names it, or SGD has no momentum
                    continue
                yield name, key, suffix, torch.from_numpy(moment)

    def _changing(self, trainer: native.Trainer) -> list[str]:
        state = self._model.state_dict()
        frozen = self._parameters.keys() - self.trained
        return [name for name in trainer.weight_names() if name in state and name not in frozen]

    @staticmethod
    def _read(trainer: native.Trainer, name: str, like: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(trainer.weight(name)).view(like.shape).to(like.dtype)
