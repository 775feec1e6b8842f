"""Turns a table's labels into class numbers."""

import re
import reprlib
import unicodedata

from snug._command.rows import Row

# Larger numbers are codes, such as years, and name classes as words do.
MOST_NUMBERED_CLASSES = 1000


def _label_of(row: Row) -> str:
    value = row.cells["label"]
    if isinstance(value, list | dict):
        row.refuse(f"a row has one label, not {reprlib.repr(value)}")
    label = unicodedata.normalize("NFC", "" if value is None else str(value)).strip()
    if not label:
        row.refuse("the label is empty")
    if whole := re.fullmatch(r"([-+]?[0-9]{1,18})([.,]0{1,2})?", label):  # a spreadsheet may write 1 as 1.0 or 1,00
        return str(int(whole[1]))
    if re.fullmatch(r"[-+]?[0-9]*[.,][0-9]+", label):
        row.refuse(f"the label {label} is not a whole number or a name, and only classes can be learnt")
    return label


def _is_class_number(label: str, classes: int) -> bool:
    return label.isascii() and label.isdigit() and int(label) < classes


def number_labels(rows: list[Row], known: list[str], *, may_differ: bool) -> tuple[list[int], list[str]]:
    """Each row's class, and the classes' names. These are the model's `known` ones if they cover the labels."""
    labels = [_label_of(row) for row in rows]
    spellings: dict[str, str] = {}
    for row, label in zip(rows, labels, strict=True):
        loosely = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        if (first := spellings.setdefault(loosely, label)) != label:
            row.refuse(f"the label {label!r} is almost the same as {first!r}; spell a class one way")

    numbers = {name.casefold(): number for number, name in enumerate(known)}
    if all(label.casefold() in numbers for label in labels):
        return [numbers[label.casefold()] for label in labels], known
    # Classes that are named by numbers, such as 10 and 20, are not also reached by their places.
    if not any(name.isdigit() for name in known) and all(_is_class_number(label, len(known)) for label in labels):
        return [int(label) for label in labels], known
    if not may_differ:
        row, label = next(pair for pair in zip(rows, labels, strict=True) if pair[1].casefold() not in numbers)
        row.refuse(f"the label {label!r} is not one of the model's classes, {reprlib.repr(known)}")
    if all(_is_class_number(label, MOST_NUMBERED_CLASSES) for label in labels):
        names = [str(number) for number in range(max(map(int, labels)) + 1)]
    else:
        names = sorted(spellings.values())
    places = {name: number for number, name in enumerate(names)}
    return [places[label] for label in labels], names
