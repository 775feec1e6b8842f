"""Pads batches of tokens to a few lengths, where that can be shown to change nothing."""

import bisect
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from snug._batches import FlatBatch, Tensors
from snug._errors import InputError
from snug._scoring import Objective, Scored
from snug._tracing import Guards, in_mode, record

MASK = "attention_mask"
SHORTEST = 32


def length_of(batch: FlatBatch) -> int:
    """0 unless a mask says which tokens are padding."""
    mask = batch.tensors.get(MASK)
    return mask.shape[1] if mask is not None and mask.dim() == 2 else 0


def usual_length(length: int) -> int:
    return max(SHORTEST, 1 << (length - 1).bit_length())


def _sequences(batch: FlatBatch) -> list[str]:
    return [name for name, tensor in batch.tensors.items() if tensor.shape[1:2] == (length_of(batch),)]


def resized(batch: FlatBatch, length: int) -> FlatBatch:
    """Cut, or padded on the right."""
    tensors = dict(batch.tensors)
    for name in _sequences(batch):
        tensor = tensors[name]
        filler = -100 if name == "labels" and not tensor.is_floating_point() else 0
        tensors[name] = tensor.new_full((len(tensor), length, *tensor.shape[2:]), filler)
        tensors[name][:, : tensor.shape[1]] = tensor[:, :length]
    return batch.with_tensors(tensors)


class _WithoutDropout(TorchFunctionMode):
    """Its masks depend on the shape, so two lengths could not be compared with it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.nn.functional.dropout, torch.dropout):
            return args[0]
        if func is torch.nn.functional.scaled_dot_product_attention:
            return (
                func(*args[:4], 0.0, *args[5:], **kwargs)
                if len(args) > 4
                else func(*args, **kwargs | {"dropout_p": 0.0})
            )
        if func is torch.nn.functional.multi_head_attention_forward:
            return func(*args[:10], 0.0, *args[11:], **kwargs)
        return func(*args, **kwargs)


class Padding:
    """Padding must pass two checks: the model's Python code takes the same path at both lengths, and PyTorch gives
    the same loss and outputs. The second runs on two samples, whenever a batch gets a larger share of padding than any
    before.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._guards: list[list[Guards]] = []
        self._checked_share = 1.0  # the least share of real tokens that has passed
        self._changes_results = False
        self._token_axes: dict[str, list[int]] = {}  # of each output

    def pad(self, batch: FlatBatch, length: int) -> FlatBatch | None:
        """None if the padded batch might give another result."""
        if self._changes_results or not self._takes_same_path(batch, length):
            return None
        padded = resized(batch, length)
        if length_of(batch) / length < self._checked_share:
            if not self._gives_same_results(batch, padded):
                return None
            self._checked_share = length_of(batch) / length
        return padded

    def pad_as_usual(self, batch: FlatBatch) -> FlatBatch | None:
        """To the next power of two, or as near to it as the model allows."""
        if self._changes_results or not length_of(batch):
            return None
        lengths = range(usual_length(length_of(batch)), length_of(batch), -1)
        if lengths and not self._takes_same_path(batch, lengths[0]):
            lengths = lengths[bisect.bisect(lengths, False, key=lambda length: self._takes_same_path(batch, length)) :]
        return self.pad(batch, lengths[0]) if lengths else None

    def crop(self, outputs: Tensors, length: int) -> Tensors:
        """A padded batch's outputs, as the batch of this length would have given them."""
        cropped = dict(outputs)
        for name in outputs:
            for axis in self._token_axes.get(name, []):
                cropped[name] = cropped[name].narrow(axis, 0, length)
        return cropped

    def _takes_same_path(self, batch: FlatBatch, length: int) -> bool:
        shapes = batch.sample_shapes
        shapes |= {name: (length, *shapes[name][1:]) for name in _sequences(batch)}
        return all(guards.hold_for(batch.samples, shapes) for guards in self._guards_for(batch))

    def _guards_for(self, batch: FlatBatch) -> list[Guards]:
        """Of training and evaluation, from records in which the length is a symbol."""
        for known in self._guards:
            if all(guards.hold_for(batch.samples, batch.sample_shapes) for guards in known):
                return known
        free = {name: [1] for name in _sequences(batch)}
        both = []
        for training in (None, False):
            with in_mode(self._objective.model, training):
                scored = Scored(self._objective, batch, outputs=False)
                try:
                    program = record(scored, batch, free)
                except InputError:  # some models take only a length that is a number
                    program = record(scored, batch)
            both.append(Guards(program, list(batch.tensors)))
        self._guards.append(both)
        return both

    def _gives_same_results(self, batch: FlatBatch, padded: FlatBatch) -> bool:
        # The fullest rows, as those that have no label give no loss to compare.
        labels = batch.tensors.get("labels", batch.tensors[MASK])
        rows = (labels != -100).reshape(batch.samples, -1).sum(1).argsort(descending=True, stable=True)[:2]
        for training in (None, False):
            plain = self._run(batch, rows, training)
            try:
                longer = self._run(padded, rows, training)
            except (IndexError, RuntimeError):  # as past the end of a table of positions
                return False
            self._token_axes = {
                name: [axis for axis, size in enumerate(output.shape) if size != longer[name].shape[axis]]
                for name, output in plain.items()
            }
            longer = self.crop(longer, length_of(batch))
            if not all(_is_close(plain[name], longer[name]) for name in plain):
                self._changes_results = True
                return False
        return True

    def _run(self, batch: FlatBatch, rows: torch.Tensor, training: bool | None) -> Tensors:
        scored = Scored(self._objective, batch, outputs=True)
        buffers = {name: buffer.clone() for name, buffer in scored.named_buffers()}
        with in_mode(self._objective.model, training), torch.no_grad(), torch.random.fork_rng([]), _WithoutDropout():
            return dict(torch.func.functional_call(scored, buffers, tuple(t[rows] for t in batch.tensors.values())))


def _is_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape or not first.is_floating_point():
        return torch.equal(first, second)
    share = max(1e-5 if first.dim() == 0 else 1e-4, 4 * torch.finfo(first.dtype).eps)
    return bool((first - second).abs().max() <= share * first.abs().max())
