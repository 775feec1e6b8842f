"""Writes recorded graphs as the `.pt2` archive that the C++ library reads."""

import contextlib
import copy
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._export.serde.serialize import _dataclass_to_dict, serialize, serialize_tensor_meta
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveWriter

from snug._batches import FlatBatch, flatten
from snug._errors import InputError
from snug._files import replacing
from snug._scoring import PREFIX, Loss, Objective, Scored
from snug._tracing import in_mode, record, simplify


@dataclass(frozen=True)
class Graphs:
    training: ExportedProgram
    evaluation: ExportedProgram
    inputs: list[str]
    outputs: Sequence[str] = ()  # for graphs that give no dict


def export(model: torch.nn.Module, example: Any, path: str | os.PathLike[str], *, loss: Loss | None = None) -> None:
    """Writes the model with its loss and weights for `snug --model FILE.pt2` and `import_model`.

    The training graph keeps each layer's mode, unless the whole model is in evaluation mode.
    """
    with in_mode(model, None if model.training else True):
        graphs = record_graphs(Objective.of(model, loss), flatten(example))
    write_archive(graphs, path, with_parameters=True)


def record_graphs(objective: Objective, example: FlatBatch) -> Graphs:
    """The training graph takes the layers in the modes that they are in."""
    model = objective.model
    if any(parameter._backward_hooks or parameter._post_accumulate_grad_hooks for parameter in model.parameters()):
        raise InputError("a parameter has a gradient hook, which snug would never call; remove it")
    training = record(Scored(objective, example, outputs=False), example)
    counters = _counting_attributes(objective, example)
    objective.readings.remember()
    with in_mode(model, False):
        evaluation = record(Scored(objective, example, outputs=objective.outputs), example)
    changes = objective.readings.changes()
    counters += [
        path for path, value in changes.items() if type(value) in (int, float) and not path.endswith((")", "]"))
    ]
    if counters:
        raise InputError(
            f"the model or its loss changes {counters[0]} at each call, which a recording would not; keep that number "
            "in a buffer of floats, or change it in your loop"
        )
    objective.readings.remember()
    return Graphs(training, evaluation, list(example.tensors))


def _counting_attributes(objective: Objective, example: FlatBatch) -> list[str]:
    """Those that a second call would change again, unlike a size that a layer notes once."""
    if not objective.moved:
        return []
    with contextlib.ExitStack() as stack:
        for (layer, name), value in objective.moved.items():
            stack.enter_context(mock.patch.object(objective.model.get_submodule(layer), name, value))
        record(Scored(objective, example, outputs=False), example)
    return [".".join(filter(None, ("model", *place))) for place in objective.moved]


def write_archive(graphs: Graphs, path: str | os.PathLike[str], *, with_parameters: bool) -> None:
    """As `torch.export.save` does, but with a second graph that shares the weights, and with no pickle."""
    weights = graphs.training.state_dict
    owners: dict[int, str] = {}
    for name, tensor in weights.items():
        owners.setdefault(id(tensor), name)
    description = {
        "inputs": graphs.inputs,
        "outputs": graphs.outputs,
        "strip": PREFIX,
        "tied": {
            name.removeprefix(PREFIX): owners[id(tensor)].removeprefix(PREFIX)
            for name, tensor in weights.items()
            if owners[id(tensor)] != name
        },
        "weights_given": not with_parameters,
    }
    with replacing(path) as draft, draft.open("wb") as file, PT2ArchiveWriter(file) as archive:
        archive.write_string("extra/snug.json", json.dumps(description))
        _write_tensors(archive, "weights", "model", weights, with_parameters=with_parameters)
        for name, program in {"model": graphs.training, "model.eval": graphs.evaluation}.items():
            simple = simplify(program)
            archive.write_bytes(f"models/{name}.json", _graph_json(simple))
            _write_tensors(archive, "constants", name, simple.constants, with_parameters=True)


def _graph_json(program: ExportedProgram) -> bytes:
    # `serialize` also pickles the weights, which would hold them twice in memory.
    bare = copy.copy(program)
    bare._state_dict = {name: _hollow(tensor) for name, tensor in program.state_dict.items()}
    bare._example_inputs = None
    return serialize(bare).exported_program


def _hollow(tensor: torch.Tensor) -> torch.Tensor:
    hollow = torch.empty_like(tensor, device="meta")
    return torch.nn.Parameter(hollow, tensor.requires_grad) if isinstance(tensor, torch.nn.Parameter) else hollow


def _write_tensors(
    archive: PT2ArchiveWriter, kind: str, graph: str, tensors: Mapping[str, Any], *, with_parameters: bool
) -> None:
    files: dict[int, str] = {}
    index = {}
    for name, tensor in tensors.items():
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            raise InputError(f"{name.removeprefix(PREFIX)} is a {type(tensor).__name__}, not a plain dense tensor")
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if id(tensor) not in files:
            files[id(tensor)] = f"{graph}_{kind}_{len(files)}"
            empty = tensor.is_meta or (is_parameter and not with_parameters)
            data = b"" if empty else tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
            archive.write_bytes(f"data/{kind}/{files[id(tensor)]}", data)
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta", requires_grad=tensor.requires_grad)
        meta = _dataclass_to_dict(serialize_tensor_meta(dense))
        meta["device"]["type"] = "meta" if tensor.is_meta else "cpu"
        index[name] = {
            "path_name": files[id(tensor)],
            "is_param": is_parameter,
            "use_pickle": False,
            "tensor_meta": meta,
        }
    archive.write_string(f"data/{kind}/{graph}_{kind}_config.json", json.dumps({"config": index}))
