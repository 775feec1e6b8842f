"""A recording holds as constants the Python values that the model read. This notices when one of them changes."""

import collections
import contextlib
import dis
import enum
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, enum.Enum, torch.dtype)
MACHINERY = sys.stdlib_module_names | {"torch", "snug", "numpy", "sympy", "mpmath", "optree", "typing_extensions"}
LAYERS = ("torch.nn.modules.", "torch.nn.functional")
# A longer list or dict is known by its length, and a larger tensor by its count of writes.
MOST_ITEMS = 1024

Getter = Callable[[Any, Any], Any]


class Readings:
    """It follows the code that runs in a recording, to learn which globals, closures and attributes that code loads."""

    def __init__(self, model: torch.nn.Module, **functions: object) -> None:
        self._model = model
        self._roots = {"model": model, **functions}
        self._code: set[types.CodeType] = set()
        self._attributes: set[str] = set()
        self._globals: dict[tuple[int, str], dict[str, Any]] = {}
        self._walk = self._new_walk()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        called: dict[int, tuple[types.CodeType, dict[str, Any]]] = {}

        def note(frame: types.FrameType, _event: str, _argument: Any) -> None:
            called[id(frame.f_code)] = frame.f_code, frame.f_globals

        earlier = sys.gettrace()
        sys.settrace(note)
        try:
            yield
        finally:
            sys.settrace(earlier)
        for code, names in called.values():
            if not _is_machinery(str(names.get("__name__"))) and code not in self._code:
                self._add(code, names)

    def remember(self) -> None:
        self._walk = self._new_walk()

    def changes(self) -> dict[str, Any]:
        """The values that are new since the last call or `remember`, by their paths."""
        if self._walk.is_untouched():
            return {}
        before, self._walk = self._walk.values, self._walk.again()
        now = self._walk.values
        return {path: now.get(path) for path in before | now if not _is_same(before.get(path), now.get(path))}

    def _add(self, code: types.CodeType, names: dict[str, Any]) -> None:
        self._code.add(code)
        self._attributes.update(text for text in code.co_consts if isinstance(text, str))  # for getattr
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                self._attributes.add(step.argval)
            elif step.opname == "LOAD_GLOBAL" and step.argval in names:
                self._globals[id(names), step.argval] = names

    def _new_walk(self) -> "_Walk":
        return _Walk(self._model, self._roots, set(self._code), set(self._attributes), dict(self._globals))


class _Walk:
    """The values that the code can reach, and the places that it reaches them through."""

    def __init__(
        self,
        model: torch.nn.Module,
        roots: dict[str, object],
        code: set[types.CodeType],
        attributes: set[str],
        known_globals: dict[tuple[int, str], dict[str, Any]],
    ) -> None:
        self.again = functools.partial(_Walk, model, roots, code, attributes, known_globals)
        self.values: dict[str, Any] = {}
        self._code, self._attributes = code, attributes
        self._layers = {id(layer) for layer in model.modules()}
        # The trainer follows these itself.
        self._sent = {
            id(tensor)
            for name, tensor in model.state_dict(keep_vars=True).items()
            if isinstance(tensor, torch.Tensor) and (tensor.is_floating_point() or name.endswith("num_batches_tracked"))
        }
        self._places: list[tuple[Getter, Any, Any, Any]] = []
        self._seen: dict[int, Any] = {}
        self._waiting = collections.deque(roots.items())
        self._visit_all()
        for (_, name), names in known_globals.items():
            home = "" if names.get("__name__") == "__main__" else f"{names.get('__name__')}."
            self._read(home + name, dict.get, names, name)
        self._visit_all()
        self._columns = list(zip(*self._places, strict=True)) or [()] * 4

    def is_untouched(self) -> bool:
        """Runs at every step, so it only looks at each place."""
        getters, holders, keys, values = self._columns
        try:
            now = map(operator.call, getters, holders, keys)
            return all(
                new is old or (type(old) in (int, str) and _is_same(new, old))
                for new, old in zip(now, values, strict=True)
            )
        except (LookupError, AttributeError, ValueError):
            return False

    def _read(self, path: str, getter: Getter, holder: Any, key: Any) -> None:
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot or cell
            value = getter(holder, key)
            self._places.append((getter, holder, key, value))
            self._waiting.append((path, value))

    def _visit_all(self) -> None:
        while self._waiting:
            path, value = self._waiting.popleft()
            if isinstance(value, PLAIN):
                self.values[path] = value
            elif id(value) in self._sent:
                self.values[path] = isinstance(value, torch.nn.Parameter) and id(value)
            else:
                self.values[path] = (
                    getattr(value, "__code__", None)
                    if callable(value) and not isinstance(value, torch.nn.Module)
                    else type(value)
                )
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(path, value)

    def _visit(self, path: str, value: Any) -> None:
        if isinstance(value, torch.Tensor) and not value.is_floating_point() and not value.is_meta:
            # Loading a state dict writes to a table of indices, but seldom changes it.
            self._places.append((_contents, value, None, _contents(value, None)))
            self.values[f"{path}[...]"] = _contents(value.numpy(force=True), None)
        elif isinstance(value, torch.Tensor | np.ndarray):
            self._read(f"{path}[...]", _contents, value, None)
        elif isinstance(value, dict | list | tuple | set | collections.deque):
            self._visit_items(path, value)
        elif isinstance(value, types.FunctionType):
            self._visit_function(path, value)
        elif isinstance(value, types.MethodType):
            self._waiting.extend([(f"{path}.__self__", value.__self__), (f"{path}.__func__", value.__func__)])
        elif isinstance(value, functools.partial):
            self._waiting.append((f"{path}.partial", (value.func, value.args, value.keywords)))
        elif isinstance(value, types.BuiltinFunctionType):
            self.values[path] = value.__qualname__
        else:
            self._visit_object(path, value)

    def _visit_items(self, path: str, items: Any) -> None:
        self._read(f"len({path})", _length, items, None)
        if len(items) > MOST_ITEMS:
            return
        if isinstance(items, set):
            self._read(f"{path}[...]", _contents, items, None)
            return
        for key in list(items) if isinstance(items, dict) else range(len(items)):
            self._read(f"{path}[{key!r}]", dict.get if isinstance(items, dict) else operator.getitem, items, key)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        if function.__code__ not in self._code and not hasattr(function, "__wrapped__"):
            return
        self._waiting.append((f"{path}.defaults", (function.__defaults__, function.__kwdefaults__)))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._read(f"{path}.{name}", getattr, cell, "cell_contents")

    def _visit_object(self, path: str, value: Any) -> None:
        if isinstance(value, types.ModuleType | type):
            home = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            if _is_machinery(home) or home.startswith(LAYERS):
                return
        own = getattr(value, "__dict__", {})
        names = self._attributes & own.keys()
        if isinstance(value, torch.nn.Module):
            self._read(f"len(vars({path}))", _length, own, None)
            self._waiting.extend((f"{path}.{name}", layer) for name, layer in value.named_children())
        for kind in [] if isinstance(value, type) else type(value).__mro__:
            self._waiting.append((f"{kind.__module__}.{kind.__qualname__}", kind))
            for name in self._attributes & vars(kind).keys() if not _is_machinery(kind.__module__) else ():
                if isinstance(vars(kind)[name], types.MemberDescriptorType):
                    self._read(f"{path}.{name}", getattr, value, name)
                elif isinstance(vars(kind)[name], PLAIN):
                    names.add(name)  # the instance may get a value of its own
        if id(value) in self._layers:
            names.discard("training")  # each recording has its modes
        for name in sorted(names):
            self._read(f"{path}.{name}", type(own).get, own, name)


def _is_machinery(module: str) -> bool:
    return module.partition(".")[0] in MACHINERY and not module.startswith(LAYERS)


def _length(items: Any, _key: None) -> int:
    return len(items)


def _contents(items: Any, _key: None) -> str:
    if isinstance(items, set):
        return repr(sorted(map(repr, items)))
    if isinstance(items, np.ndarray):
        return str(hash(items.tobytes()))
    if items.numel() <= 64 and not items.is_meta:
        return repr(items.tolist())
    return f"{id(items)} {0 if items.is_inference() else items._version}"


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and bool(one == other))
