"""The command line. The C++ command parses it; this only looks at a few options, and changes some."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from snug._errors import InputError

Number = TypeVar("Number", int, float)


def note(text: str) -> None:
    print("snug:", "".join(c if c.isprintable() or c == "\n" else "?" for c in text), file=sys.stderr, flush=True)


class Words:
    def __init__(self, words: list[str]) -> None:
        self.command = words[0] if words else ""
        self.words = list(words)

    def _places(self, name: str) -> list[int]:
        return [i for i, word in enumerate(self.words) if word.partition("=")[0] == name]

    def has(self, *names: str) -> bool:
        return any(self._places(name) for name in names)

    def get(self, name: str) -> str | None:
        """Of two values the later counts."""
        if not (places := self._places(name)):
            return None
        _, joined, value = self.words[places[-1]].partition("=")
        value = value if joined else "".join(self.words[places[-1] + 1 : places[-1] + 2])
        if not value.strip() or value.startswith("--"):
            raise InputError(f"{name} needs a value")
        return value

    def number(self, name: str, kind: Callable[[str], Number], least: Number) -> Number | None:
        if (value := self.get(name)) is None:
            return None
        try:
            if (number := kind(value)) >= least:
                return number
        except ValueError:
            pass
        raise InputError(f"{name}: '{value}' is not a {'whole ' if kind is int else ''}number of {least} or more")

    def take(self, name: str) -> str | None:
        value = self.get(name)
        for place in reversed(self._places(name)):
            del self.words[place : place + (1 if "=" in self.words[place] else 2)]
        return value

    def take_flag(self, name: str) -> bool:
        given = name in self.words
        self.words = [word for word in self.words if word != name]
        return given

    def add_flag(self, name: str) -> None:
        if not self.has(name):
            self.words.insert(1, name)

    def set(self, name: str, value: object) -> None:
        self.take(name)
        self.words.insert(1, f"{name}={value}")

    def set_default(self, name: str, value: object) -> None:
        """A resumed run has its own."""
        if not self.has(name) and not self.resumes:
            self.set(name, value)

    @property
    def resumes(self) -> bool:
        return self.command == "train" and Path(self.get("--state") or "").is_file()

    @property
    def scores(self) -> bool:
        return self.command in ("eval", "predict")

    @property
    def only_plans(self) -> bool:
        return self.command in ("plan", "fit", "sweep") and not self.has("--measure")
