"""A loader's batch as named tensors, and back."""

from collections import UserDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from snug._errors import InputError

Tensors = dict[str, torch.Tensor]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Place:
    """Where a tensor stands in a batch."""

    name: str


@dataclass(frozen=True)
class _Container:
    kind: Any
    items: dict[Any, Any]


@dataclass(frozen=True)
class FlatBatch:
    tensors: Tensors
    layout: Any  # the batch's containers and plain values, with a _Place for each tensor

    @property
    def samples(self) -> int:
        return len(next(iter(self.tensors.values())))

    @property
    def sample_shapes(self) -> Shapes:
        return {name: tuple(tensor.shape[1:]) for name, tensor in self.tensors.items()}

    @property
    def kind(self) -> tuple[Any, dict[str, torch.dtype]]:
        """All that a model could tell two batches apart by, but for their shapes and values."""
        return self.layout, {name: tensor.dtype for name, tensor in self.tensors.items()}

    def with_tensors(self, tensors: Tensors) -> "FlatBatch":
        return FlatBatch(tensors, self.layout)

    def rebuild(self) -> Any:
        """As the loader gave it."""

        def build(node: Any) -> Any:
            if isinstance(node, _Place):
                return self.tensors[node.name]
            if not isinstance(node, _Container):
                return node
            items = {key: build(item) for key, item in node.items.items()}
            if issubclass(node.kind, Mapping):
                return node.kind(items) if issubclass(node.kind, UserDict) else items
            return getattr(node.kind, "_make", node.kind)(items.values())

        return build(self.layout)


def flatten(batch: Any) -> FlatBatch:
    """A dict's tensors are named by their keys, a pair's "inputs" and "labels", and any others by their places."""
    tensors: Tensors = {}

    def visit(node: Any, name: str) -> Any:
        if isinstance(node, torch.Tensor | np.ndarray):
            tensors[name or "inputs"] = torch.as_tensor(node).detach()
            return _Place(name or "inputs")
        if isinstance(node, Mapping):
            items, names = dict(node), [str(key) for key in node]
        elif isinstance(node, list | tuple):
            items, names = (
                dict(enumerate(node)),
                [str(place) if name else f"input_{place}" for place in range(len(node))],
            )
            names = list(getattr(node, "_fields", ["inputs", "labels"] if len(node) == 2 and not name else names))
        elif node is None or isinstance(node, int | float):
            return node
        else:
            raise InputError(
                f"the batch holds a {type(node).__name__}{f' at {name!r}' if name else ''}, but may hold only tensors "
                "and numbers, in tuples, lists and dicts; leave it out"
            )
        paths = [f"{name}.{part}" if name else part for part in names]
        return _Container(type(node), {key: visit(items[key], path) for key, path in zip(items, paths, strict=True)})

    layout = visit(batch, "")
    if not tensors:
        raise InputError("the batch holds no tensor")
    counts = {len(tensor) if tensor.dim() else 0 for tensor in tensors.values()}
    if len(counts) > 1 or 0 in counts:
        shapes = ", ".join(f"{name} is {list(tensor.shape)}" for name, tensor in tensors.items())
        raise InputError(f"every tensor of a batch must have the same number of samples on its first axis: {shapes}")
    return FlatBatch(tensors, layout)


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """In one of the three types that the library takes. It shares the tensor's memory where it can."""
    small = tensor.dtype in (torch.bool, torch.uint8)
    dtype = torch.float32 if tensor.is_floating_point() else torch.uint8 if small else torch.int64
    return tensor.detach().to("cpu", dtype).contiguous().numpy()
