"""Moves weights and the optimizer's state between PyTorch and the library."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from snug._batches import to_array
from snug._errors import InputError
from snug._native import native
from snug._optimizers import OptimizerReader

# PyTorch's key, the library's name, and the values.
Moment = tuple[str, str, torch.Tensor]


class Weights:
    """Tensors go one at a time, so that the host never holds a second copy of the model but for `read`'s."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.trained: set[str] = set()  # now or earlier; the model's copies of the other parameters are the true ones
        self._model = model
        self._parameters = dict(model.named_parameters())
        self._versions: dict[str, int] = {}  # of the parameters, when they last agreed with the trainer's
        self._buffers: list[tuple[str, torch.nn.Module, str, torch.Tensor, int]] = []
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
        for name, moments in self._moments(trainer, reader):
            state = states.get(self._parameters[name], {})
            for key, place, held in moments:
                trainer.set_optimizer_state(place, to_array(held.zero_() if state.get(key) is None else state[key]))
            if reader.kind != "sgd":
                trainer.set_optimizer_state(f"{name}.step", to_array(torch.tensor([float(state.get("step", 0))])))

    def check_layers(self) -> None:
        now = dict(self._model.named_parameters())
        for name in now | self._parameters:
            if now.get(name) is not self._parameters.get(name):
                raise InputError(
                    f"the model's {name} was added, removed or replaced. Call trainer.write_back() before you change "
                    "the model's layers, and make a new Trainer afterwards"
                )

    def is_stale(self, reader: OptimizerReader) -> bool:
        """Whether anything was written to the model's parameters or buffers, or loaded into the optimizer."""
        versions = {name: parameter._version for name, parameter in self._parameters.items()}
        return (
            versions != self._versions
            or reader.optimizer.state is not self._sent_state
            or bool(self._changed_buffers())
        )

    def follow_model(self, trainer: native.Trainer, reader: OptimizerReader) -> None:
        """Notices a checkpoint that was loaded into the model or the optimizer after the trainer was made."""
        if reader.optimizer.state is not self._sent_state:  # load_state_dict replaces it
            self.send_moments(trainer, reader)
        changed = [name for name, parameter in self._parameters.items() if parameter._version != self._versions[name]]
        if changed and trainer.steps == self._stepped_since:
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
        self._send(trainer, self._changed_buffers())
        self._note_versions()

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
        for name, moments in self._moments(trainer, reader) if trainer.steps else []:
            parameter = self._parameters[name]
            kept = reader.optimizer.state[parameter]
            kept.update({key: moment.to(parameter) for key, _, moment in moments})
            if reader.kind != "sgd":
                kept["step"] = torch.tensor(trainer.optimizer_state(f"{name}.step").item())

    def _note_agreement(self, trainer: native.Trainer) -> None:
        self._note_versions()
        self._stepped_since = trainer.steps

    def _note_versions(self) -> None:
        self._versions = {name: parameter._version for name, parameter in self._parameters.items()}
        self._buffers = [
            (f"{path}.{key}" if path else key, layer, key, buffer, buffer._version)
            for path, layer in self._model.named_modules()
            for key, buffer in layer.named_buffers(recurse=False)
        ]

    def _changed_buffers(self) -> list[str]:
        """Written to, or replaced."""
        return [
            name
            for name, layer, key, buffer, version in self._buffers
            if layer._buffers.get(key) is not buffer or buffer._version != version
        ]

    def _send(self, trainer: native.Trainer, names: Iterable[str]) -> None:
        state = dict(self._model.named_buffers()) | self._model.state_dict()
        for name in set(names) & set(trainer.weight_names()):
            trainer.set_weight(name, to_array(state[name].float()))

    @staticmethod
    def _moments(trainer: native.Trainer, reader: OptimizerReader) -> Iterator[tuple[str, list[Moment]]]:
        for name in reader.trained:
            try:
                moments = [
                    (key, place, torch.from_numpy(trainer.optimizer_state(place)).view(shape))
                    for key, place, shape in reader.moments(name)
                ]
            except InputError:  # the loss does not depend on it, `freeze` names it, or SGD has no momentum
                continue
            yield name, moments

    def _changing(self, trainer: native.Trainer) -> list[str]:
        state = self._model.state_dict()
        frozen = self._parameters.keys() - self.trained
        return [name for name in trainer.weight_names() if name in state and name not in frozen]

    @staticmethod
    def _read(trainer: native.Trainer, name: str, like: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(trainer.weight(name)).view(like.shape).to(like.dtype)
