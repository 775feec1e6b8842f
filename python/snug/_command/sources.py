"""What --model names, and how such a model is exported for the C++ command."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from snug._archive import Graphs, write_archive
from snug._batches import Tensors, flatten
from snug._command import cache
from snug._command.words import Words, note
from snug._errors import InputError
from snug._scoring import share_samples
from snug._tracing import in_mode, record


@dataclass
class Request:
    """The words, and those of them that only Python knows."""

    words: Words
    name: str
    pretrained: bool
    encoding: str | None
    # Writes all but the weights into a folder, if the model's library loads folders.
    describe: Callable[[Path], None] | None = None

    @property
    def weights_file(self) -> Path | None:
        """One that replaces all of the model's weights."""
        weights = Path(self.words.get("--weights") or "")
        whole = weights.is_file() and not self.words.has("--load") and not read_info(weights).get("lora")
        return weights if whole else None

    @property
    def downloads_weights(self) -> bool:
        return self.pretrained and not self.words.only_plans and not self.weights_file

    @property
    def saves_adapters(self) -> bool:
        return self.words.has("--lora") and not self.words.has("--merge")

    @contextlib.contextmanager
    def making_model(self) -> Iterator[None]:
        """New weights follow from --seed."""
        torch.manual_seed(self.words.number("--seed", int, 0) or 0)
        with loading(self.name, "; with --no-pretrained it needs no weights" if self.downloads_weights else ""):
            yield

    def saved_info(self) -> dict[str, Any]:
        if self.words.has("--load") or not (weights := self.words.get("--weights")):
            return {}
        return read_info(Path(weights)) or read_info(Path(weights, "adapter_model.safetensors"))

    def saved_classes(self) -> list[str]:
        return [str(name) for name in self.saved_info().get("classes", [])]


def read_info(path: Path) -> dict[str, Any]:
    """What snug saved beside the weights, if it saved them."""
    if not path.is_file():
        return {}
    with loading(str(path)), safe_open(path, "np") as file:
        return dict(json.loads((file.metadata() or {}).get("snug", "{}")))


@contextlib.contextmanager
def loading(name: str, advice: str = "") -> Iterator[None]:
    """Each library has errors of its own for a name that it lacks, a damaged file and a network that is down."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"cannot load '{name}': {reason}{advice}") from error


class _Called(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, call: Callable[[Any, Tensors], torch.Tensor], names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.call = call
        self.names = names

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        share_samples(tensors)
        return self.call(self.model, dict(zip(self.names, tensors, strict=True)))


def use_model(
    request: Request,
    model: torch.nn.Module,
    example: Tensors,
    call: Callable[[Any, Tensors], torch.Tensor],
    *,
    output: str,
    settings: object,
) -> None:
    """Puts the exported model in --model's place. The C++ command scores "logits" itself, with its options for that."""

    def write(path: Path) -> None:
        note(f"exporting {request.name}, once for this size")
        batch = flatten(example)
        programs = []
        for training in (True, False):
            with in_mode(model, training):
                programs.append(record(_Called(model, call, list(example)), batch))
        write_archive(Graphs(programs[0], programs[1], list(example), [output]), path, with_parameters=True)

    shapes = {name: list(tensor.shape) for name, tensor in example.items()}
    request.words.set("--model", cache.model_file(model, [request.name, shapes, output, settings], write))


def choose_classes(request: Request, needed: int, names: list[str], own: int) -> int:
    """In training the data's. Scoring keeps the head that the weights have."""
    given = request.words.number("--classes", int, 1)
    saved = len(request.saved_classes())
    keeps_head = request.words.scores or (not names and needed <= (saved or own))
    if request.words.has("--lora") and not request.words.scores:
        request.words.add_flag("--train-head")
    return given or (saved or own if keeps_head else needed)


def fine_tune_by_default(request: Request, rate: float, samples: int, batch: int) -> None:
    """The C++ command knows that weights are pretrained only if they come through --weights."""
    words = request.words
    words.set_default("--batch", batch)
    if words.scores or not (request.pretrained or request.weights_file):
        return
    if not words.has("--momentum", "--nesterov"):
        words.set_default("--optimizer", "adamw")
    if words.has("--lr") or not (words.get("--optimizer") or "").lower().startswith("adam"):
        return
    words.set_default("--lr", rate)
    if not words.has("--steps", "--schedule"):
        steps = -(-samples // (words.number("--batch", int, 1) or batch)) * (words.number("--epochs", int, 1) or 1)
        words.set_default("--schedule", "cosine")
        words.set_default("--warmup", steps // 10)
