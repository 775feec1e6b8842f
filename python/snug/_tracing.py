"""Has `torch.export` record a model with its loss, and tells which other batches the record holds for."""

import contextlib
import io
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from snug._batches import FlatBatch, Shapes, Tensors
from snug._errors import InputError
from snug._native import native
from snug._scoring import Scored

Axes = dict[str, list[int]]


@contextlib.contextmanager
def in_mode(model: torch.nn.Module, training: bool | None) -> Iterator[None]:
    """None leaves each layer in the mode that it is in."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        if training is not None:
            model.train(training)
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _record(module: torch.nn.Module, tensors: Tensors, free_axes: Axes | None = None) -> ExportedProgram:
    """The first axis and `free_axes` stay symbols where the model allows it."""
    device = next((parameter.device for parameter in module.parameters()), None)
    # Export would take two inputs that share memory, as ids and labels often do, for one.
    inputs = tuple(tensor.to(device, copy=True).contiguous() for tensor in tensors.values())
    axes = tuple(dict.fromkeys([0, *(free_axes or {}).get(name, [])], Dim.AUTO) for name in tensors)
    return export_module(module, inputs, (axes,))


def export_module(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...], free_axes: Any = None) -> ExportedProgram:
    printed = io.StringIO()  # a failure prints all of the graph so far
    try:
        with torch.enable_grad(), warnings.catch_warnings(), contextlib.redirect_stderr(printed):
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
            program = torch.export.export(module, inputs, dynamic_shapes=free_axes, strict=False)
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(error)) from error
    sys.stderr.write(printed.getvalue())
    return program


def record(module: torch.nn.Module, example: FlatBatch, free_axes: Axes | None = None) -> ExportedProgram:
    """If the number of samples is fixed, it tries again with a `len` and a `fill_diagonal_` that do not fix it."""
    program = _record_several(module, example, free_axes)
    if isinstance(module, Scored) and not Guards(program, list(example.tensors)).frees_samples:
        module.frees_samples = True
        with contextlib.suppress(InputError):
            program = _record_several(module, example, free_axes)
    return program


def _record_several(module: torch.nn.Module, example: FlatBatch, free_axes: Axes | None) -> ExportedProgram:
    """An axis of one sample could not be told from any other of size 1, so such a batch is doubled if it can be."""
    if example.samples == 1:
        with contextlib.suppress(InputError):
            program = _record(module, {name: torch.cat([t, t]) for name, t in example.tensors.items()}, free_axes)
            if Guards(program, list(example.tensors)).hold_for(1, example.sample_shapes):
                return program
    return _record(module, example.tensors, free_axes)


def _explain(error: Exception) -> str:
    ours = str(Path(torch.__file__).parent), str(Path(__file__).parent), "<"
    theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = f" at {theirs[-1].filename}:{theirs[-1].lineno}: {theirs[-1].line}" if theirs else ""
    if "DataDependent" in type(error).__name__:
        return f"the model branches on a tensor's values, or takes a shape from them, so it has no fixed plan{place}"
    return f"torch.export cannot trace the model{place}\n{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def simplify(program: ExportedProgram) -> ExportedProgram:
    """Replaces the ops that snug lacks, and no others, with PyTorch's own decompositions of them."""
    known = set(native.importable_ops())
    tried: set[Any] = set()
    _drop_checks_of_data(program)
    while lacking := {op for op in _ops_of(program) if not _is_among(op, known)} - tried:
        tried |= lacking
        # PyTorch rewrites an in-place op as its pure twin before it decomposes anything.
        names = {_name_of(op).rstrip("_") for op in lacking}
        table = {op: rule for op, rule in torch.export.default_decompositions().items() if _name_of(op) in names}
        if table:
            # If that fails, the importer names the ops that are left.
            with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
                warnings.simplefilter("ignore", FutureWarning)
                program = program.run_decompositions(table)
    return program


def _drop_checks_of_data(program: ExportedProgram) -> None:
    """A step cannot stop for a `torch._check`, and PyTorch cannot decompose every graph that has one."""
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        unused = [node]
        while unused:
            last = unused.pop()
            inputs = last.all_input_nodes
            program.graph.erase_node(last)
            unused += [one for one in inputs if one.op == "call_function" and not one.users and not one.is_impure()]
    program.graph_module.recompile()


def _name_of(op: Any) -> str:
    return str(op._schema.name).partition("::")[2]


def _is_among(op: Any, known: set[str]) -> bool:
    return _name_of(op) in known or _name_of(op).rstrip("_") in known


def _ops_of(program: ExportedProgram) -> set[Any]:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    return {node.target for graph in graphs for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)}


class Guards:
    """What the model's Python code assumed about its inputs' shapes while it was recorded."""

    def __init__(self, program: ExportedProgram, names: list[str]) -> None:
        values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        shapes = [values[str(name)].shape for name in program.graph_signature.user_inputs]
        symbols = [size.node for shape in shapes for size in shape if isinstance(size, torch.SymInt)]
        self._sizes = {
            name: [size.node.expr if isinstance(size, torch.SymInt) else size for size in shape]
            for name, shape in zip(names, shapes, strict=True)
        }
        self._conditions = (
            [symbols[0].shape_env.replace(guard.expr) for guard in symbols[0].shape_env.guards] if symbols else []
        )
        self.frees_samples = not any(isinstance(sizes[0], int) or sizes[0].is_Integer for sizes in self._sizes.values())
        self._ranges = dict(program.range_constraints)
        self._answers: dict[tuple[Any, ...], bool] = {}

    def hold_for(self, samples: int, shapes: Shapes) -> bool:
        key = (samples, *sorted(shapes.items()))
        if key not in self._answers:
            self._answers[key] = self._evaluate(samples, shapes)
        return self._answers[key]

    def _evaluate(self, samples: int, shapes: Shapes) -> bool:
        if any(len(shapes[name]) + 1 != len(sizes) for name, sizes in self._sizes.items()):
            return False
        pairs = [
            # Export assumes that a symbol is at least 2, and means its graph for 1 as well.
            (size, actual if isinstance(size, int) else max(actual, 2))
            for name, sizes in self._sizes.items()
            for size, actual in zip(sizes, (samples, *shapes[name]), strict=True)
        ]
        values = {size: actual for size, actual in pairs if not isinstance(size, int) and size.is_Symbol}
        return (
            all((size if isinstance(size, int) else size.subs(values)) == actual for size, actual in pairs)
            and all(value in self._ranges[size] for size, value in values.items() if size in self._ranges)
            and all(rule.subs(values) for rule in self._conditions if rule.free_symbols <= values.keys())
        )
