"""Reads the rows of a table, a file of JSON lines, or plain text."""

import csv
import io
import itertools
import json
import reprlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from snug._errors import InputError

TABLES = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")
SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 50

Columns = tuple[str, ...]


@dataclass(frozen=True)
class Row:
    file: Path
    line: int
    cells: dict[str, Any]

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"'{self.file}', line {self.line}: {reason}")

    def text(self, column: str) -> str:
        value = self.cells[column]
        if not isinstance(value, str):
            self.refuse(f"'{column}' must be a string, not {reprlib.repr(value)}")
        return value


def holds_text(name: str) -> bool:
    return name.lower().endswith((*TABLES, *JSON_LINES, ".txt"))


def read_rows(path: Path, forms: list[Columns], encoding: str | None = None) -> list[Row]:
    """Each row has the columns of the first of `forms` that it holds. A .txt file is one row of `text`."""
    text = _read_text(path, encoding)
    if path.suffix.lower() in JSON_LINES:
        rows = list(_json_rows(path, text, forms))
    elif path.suffix.lower() == ".txt" and ("text",) in forms:
        rows = [Row(path, 1, {"text": text})] if text.strip() else []
    else:
        rows = list(_table_rows(path, text, forms))
    if not rows:
        raise InputError(f"'{path}' has no rows")
    return rows


def _read_text(path: Path, encoding: str | None) -> str:
    try:
        data = path.read_bytes()
        encoding = encoding or json.detect_encoding(data)
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from None
    except LookupError as error:
        raise InputError(f"--encoding: {error}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"'{path}', line {line}: this is not {error.encoding} text; save the file as UTF-8, or name its encoding, "
            "as in --encoding cp1252"
        ) from None


def _describe(forms: list[Columns]) -> str:
    return ", or ".join(" and ".join(f"'{name}'" for name in form) for form in forms)


def _form_of(names: list[str], forms: list[Columns]) -> Columns:
    return next((form for form in forms if set(form) <= set(names)), ())


def _json_rows(path: Path, text: str, forms: list[Columns]) -> Iterator[Row]:
    # splitlines() would also cut at separators that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = Row(path, number, {})
        try:
            cells = json.loads(line)
            json.dumps(cells, ensure_ascii=False).encode()  # half an escaped emoji is valid JSON, but no text
        except (ValueError, RecursionError) as error:
            place.refuse(f"each line must be one JSON object of Unicode text: {getattr(error, 'msg', error)}")
        if not isinstance(cells, dict):
            place.refuse(f"each line must be one JSON object, not {reprlib.repr(cells)}")
        if not (form := _form_of(list(cells), forms)):
            place.refuse(f"a row needs {_describe(forms)}, but this has {reprlib.repr(list(cells))}")
        yield Row(path, number, {name: cells[name] for name in form})


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _find_header(path: Path, lines: list[str], forms: list[Columns]) -> tuple[int, str]:
    """Its place and its separator. The names that it must hold tell it from a title, so nothing is guessed."""
    for place, line in enumerate(lines[:MOST_TITLE_LINES]):
        for separator in SEPARATORS:
            if _form_of(_column_names(next(csv.reader([line], delimiter=separator, skipinitialspace=True))), forms):
                return place, separator
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InputError(f"'{path}' needs a header that names {_describe(forms)}, but it starts with {first[:80]!r}")


def _table_rows(path: Path, text: str, forms: list[Columns]) -> Iterator[Row]:
    csv.field_size_limit(sys.maxsize)
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(path, lines, forms)
    reader = csv.reader(itertools.islice(lines, start, None), delimiter=separator, skipinitialspace=True, strict=True)
    place = Row(path, start + 1, {})
    try:
        names = _column_names(next(reader))
        form = _form_of(names, forms)
        width = max(column for column, name in enumerate(names) if name) + 1
        if twice := [name for name in form if names.count(name) > 1]:
            place.refuse(f"two columns are named '{twice[0]}'")
        while True:
            place = Row(path, start + reader.line_num + 1, {})
            if (cells := next(reader, None)) is None:
                return
            if not "".join(cells).strip() or _column_names(cells) == names:
                continue
            if "".join(cells[width:]).strip():
                place.refuse(f"it has more cells than the header; a text that holds {separator!r} needs quotes")
            cells += [""] * width
            yield Row(path, place.line, {name: cells[names.index(name)] for name in form})
    except csv.Error as error:
        place.refuse(f"a quote is not closed, or one inside a quoted cell is not doubled ({error})")
