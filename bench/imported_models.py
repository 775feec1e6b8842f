"""The PyTorch side of imported_speed.py: its models at their libraries' own sizes, their exports, and their peers."""

import contextlib
import io
import itertools
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
import torchvision
from imported_speed import BUILT_IN, used_mib
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_step import ATTENTION, median_ms

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "reference"))

import imported

CLASSES = 1000
TOKENS = 128
MOST_PARAMETERS = 100e6
PICKS = {"torchvision": 2, "timm": 4, "transformers": 4}
# Weights repeat after this prime number of elements, which lets a zip file hold them in a hundredth of their size.
PERIOD = 4099


def construct(model: str) -> Any:
    library, _, name = model.partition("-")
    if library == "torchvision":
        return getattr(torchvision.models, name)()  # only the classifiers are there
    if library == "timm":
        import timm

        return timm.create_model(name, num_classes=CLASSES)
    import transformers

    config = transformers.AutoConfig.for_model(name, num_labels=CLASSES, use_cache=False, decoder_start_token_id=0)
    tasks: list[Any] = [transformers.AutoModelForImageClassification, transformers.AutoModelForSeq2SeqLM]
    tasks.append(transformers.AutoModelForSequenceClassification)
    return next(task for task in tasks if type(config) in task._model_mapping).from_config(config)


def batch_for(model: Any, samples: int) -> tuple[imported.Inputs, list[str]]:
    """A batch, and those of its tensors that the model takes."""
    labels = torch.randint(CLASSES, (samples,))
    first = getattr(model, "main_input_name", None) or model.forward.__code__.co_varnames[1]
    if first != "input_ids":
        side = getattr(model, "pretrained_cfg", {}).get("input_size", [224])[-1]
        return {first: torch.randn(samples, 3, side, side), "labels": labels}, [first]
    ids = torch.randint(model.config.vocab_size, (samples, TOKENS))
    data = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if model.config.is_encoder_decoder:
        return data | {"labels": ids.clone()}, [*data, "labels"]
    if hasattr(model.config, "type_vocab_size"):
        data["token_type_ids"] = torch.zeros_like(ids)
    return data | {"labels": labels}, list(data)


def pick() -> Iterator[str]:
    """Of each library, the survey's first models that have at most MOST_PARAMETERS at the library's own settings."""
    import survey_models

    def is_eligible(library: str, name: str) -> bool:
        try:
            small = survey_models.count_parameters(lambda: construct(f"{library}-{name}")) <= MOST_PARAMETERS
            return small and bool(survey_models.build(library, name))
        except Exception:
            return False

    for library, count in PICKS.items():
        names = (name for name in survey_models.draw(library, 0) if is_eligible(library, name))
        yield from (f"{library}-{name}" for name in itertools.islice(names, count))


class FromBytes(nn.Module):
    """Normalises pictures on the card. The host could not make floats as fast as a small model takes them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: torch.Tensor) -> Any:
        return self.model((inputs.float() - 128) / 40)


def export(name: str, path: Path) -> None:
    model = construct(name).train()
    for weight in model.parameters():
        flat = weight.detach().view(-1)
        flat.copy_(flat[-PERIOD:].repeat(len(flat) // PERIOD + 1)[: len(flat)])
    data, names = batch_for(model, 2)
    if name not in BUILT_IN and data[names[0]].is_floating_point():
        model, data, names = FromBytes(model), {"inputs": data[names[0]].byte()}, ["inputs"]
    program = imported.export(model, {key: data[key] for key in names})
    program.example_inputs = None
    torch.export.save(program, plain := io.BytesIO())
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
        for entry in source.namelist():
            packed.writestr(entry, source.read(entry))


def compiled(model: nn.Module, before_running: Callable[[], None]) -> Any:
    """`before_running` is called once the forward and backward pass are compiled, and before any kernel is tuned."""
    torch._functorch.config.force_non_lazy_backward_lowering = True
    waiting = [before_running]

    def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        result = torch._dynamo.lookup_backend("inductor")(graph, inputs)
        while waiting:
            waiting.pop()()
        return result

    return torch.compile(model, backend=backend)


def time_peer(name: str, samples: int, loaded: Callable[[], None], ready: Callable[[], None]) -> dict[str, Any]:
    """PyTorch's step with all that torch_step.py gives it. It calls `loaded` once its context and weights exist,
    and `ready` once it is compiled. "mib" is what the whole card holds while it is timed."""
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    torch.cuda.set_stream(stream := torch.cuda.Stream())  # the default stream cannot be captured
    model = construct(name).train()
    data, names = batch_for(model, samples)
    for key, tensor in data.items():
        data[key] = tensor.cuda(memory_format=torch.channels_last).half() if tensor.dim() == 4 else tensor.cuda()
    model.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True, capturable=True)
    scaler = torch.GradScaler("cuda", init_scale=1024.0)
    loaded()
    network = compiled(model, ready)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16):
            loss = imported.loss_of(network(**{key: data[key] for key in names}), data)
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(optimizer)
        scaler.update()

    with sdpa_kernel([*ATTENTION.values(), SDPBackend.MATH], set_priority=True):
        step()
        result = {"step_ms": median_ms(step, torch.cuda.synchronize, 1), "cuda_graph": False}
        torch.cuda.empty_cache()
        with contextlib.suppress(RuntimeError):  # a step that waits for the host does not capture
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
                step()
            result = {"step_ms": median_ms(graph.replay, torch.cuda.synchronize, 2), "cuda_graph": True}
    return result | {"mib": used_mib()}
