"""Nudges a model's weights until rounding cannot decide a ReLU's side or a max pool's winner.

One such flip between two correct programs moves the gradients of a small batch by up to a few percent, and which value
flips depends on the processor. The tests and bench/survey.py share this.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

Result = TypeVar("Result")

# As a share of a tensor's root mean square.
MARGIN = 1e-4
MOST_PASSES = 100
KINKS = {"relu": [0], "leaky_relu": [0], "prelu": [0], "relu6": [0, 6], "hardswish": [-3, 3], "hardsigmoid": [-3, 3]}
# By a node of autograd: the place of the bias among its inputs, and the axis that the bias lies along.
BIASES = {
    "Convolution": (2, 1),
    "NativeBatchNorm": (2, 1),
    "NativeGroupNorm": (2, 1),
    "NativeLayerNorm": (2, -1),
    "Addmm": (0, -1),
}


def clear_kinks(model: torch.nn.Module, run: Callable[[], Result]) -> tuple[dict[str, Tensor], Result]:
    """Makes the model float64, and repeats `run`, which calls it, until a pass needs no nudge.

    Returns the state that this pass started from, which FP32 holds exactly, and its result.
    """
    buffers = {name: buffer.clone() for name, buffer in model.double().named_buffers()}
    generator = torch.Generator().manual_seed(0)
    for _ in range(MOST_PASSES):
        for name, buffer in buffers.items():
            model.get_buffer(name).copy_(buffer)
        start = {name: x.float() if x.is_floating_point() else x.clone() for name, x in model.state_dict().items()}
        with contextlib.suppress(_Outdated), _Nudger(generator) as nudger:
            result = run()
            if not nudger.nudged:
                return start, result
    raise RuntimeError(f"values still lie at kinks after {MOST_PASSES} passes")


class _Outdated(Exception):
    """The rest of the pass would see values that the weights no longer give."""


class _Nudger(TorchFunctionMode):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator
        self.nudged = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").strip("_")
        kinks = [kwargs["min_val"], kwargs["max_val"]] if func is F.hardtanh else KINKS.get(name)
        if kinks and args[0].grad_fn:
            self.clear_activation(args[0], kinks)
        if name in ("max_pool1d", "max_pool2d", "max_pool3d") and args[0].grad_fn:
            self.widen(_leads_in_pool(func(*args, **kwargs).shape, *args, **kwargs), _margin(args[0], 1))
        return func(*args, **kwargs)

    def clear_activation(self, x: Tensor, kinks: list[int]) -> None:
        """Shifts the channels' bias, and `x` with it, so that the same pass can go on to the next layer."""
        found = next(((b, axis) for b, axis in _biases_in(x.grad_fn) if b.shape == (x.shape[axis],)), None)
        if not found:
            self.widen(torch.stack([x - kink for kink in kinks]).abs(), _margin(x, 1))
            return
        bias, axis = found[0].data, found[1]
        channels, margin = x.data.movedim(axis, 0), _margin(x, axis)
        gaps = torch.cat([channels.reshape(len(bias), -1) - kink for kink in kinks], 1)
        shift, reach = torch.zeros_like(bias), margin
        near = torch.arange(len(bias))
        while len(near := near[(gaps[near] + shift[near, None]).abs().amin(1) < margin]):
            self.nudged, reach = True, reach * 1.2
            tried = bias[near] + reach * torch.randn(len(near), generator=self.generator)
            shift[near] = tried.float() - bias[near]
        bias += shift
        channels += shift.view(-1, *[1] * (x.dim() - 1))

    def widen(self, gaps: Tensor, margin: float) -> None:
        """Where no bias helps, it moves the nearest matrix along the narrow gaps' gradient. An exact tie is safe."""
        # Each time costs a pass, so only a tenth of the margin is asked for.
        narrow = gaps[(gaps > margin * 1e-6) & (gaps < margin / 10)]
        for weight in _matrices_before(narrow.grad_fn) if len(narrow) else ():
            (slope,) = torch.autograd.grad(narrow.sum(), weight, retain_graph=True)
            if slope.any():
                step = margin * len(narrow) * torch.rand((), generator=self.generator) / slope.square().sum()
                weight.data.copy_((weight.data + step * slope).float())
                raise _Outdated


def _margin(x: Tensor, axis: int) -> float:
    """A channel of very many values has no wider gaps than this."""
    return min(MARGIN, x.shape[axis] / x.numel()) * float(x.detach().square().mean().sqrt())


def _biases_in(node: Any) -> Iterator[tuple[Tensor, int]]:
    """Those that are terms of the node's result, with their axes."""
    kind = node.name().partition("Backward")[0] if node else ""
    if kind in BIASES:
        place, axis = BIASES[kind]
        if hasattr(source := node.next_functions[place][0], "variable"):
            yield source.variable, axis
    elif kind in ("Add", "View", "Clone"):
        for source, _ in node.next_functions:
            yield from _biases_in(source)


def _matrices_before(node: Any) -> Iterator[Tensor]:
    """The nearest comes first."""
    waiting, seen = collections.deque([node]), set()
    while waiting:
        if (node := waiting.popleft()) and node not in seen:
            seen.add(node)
            waiting.extend(source for source, _ in node.next_functions)
            if hasattr(node, "variable") and node.variable.dim() > 1:
                yield node.variable


def _leads_in_pool(
    pooled: torch.Size, x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, **_: Any
) -> Tensor:
    """By how much each window's largest value passes the next."""
    sides = x.dim() - 2
    sizes, strides, pads = (
        torch.tensor(n).expand(sides).tolist() for n in (kernel_size, stride or kernel_size, padding)
    )
    x = F.pad(x, [n for size, pad in zip(sizes[::-1], pads[::-1], strict=True) for n in (pad, size)], value=-torch.inf)
    for side in range(sides):
        x = x.unfold(2 + side, sizes[side], strides[side]).narrow(2 + side, 0, pooled[2 + side])
    windows = F.pad(x.flatten(-sides), (0, 1), value=-torch.inf)
    first, second = windows.topk(2).values.unbind(-1)
    return first - second
