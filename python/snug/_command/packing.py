"""Cuts and packs texts into rows of one length."""

import bisect

import numpy as np
from numpy.typing import NDArray

from snug._command.texts import IGNORED, Text

Tensors = dict[str, NDArray[np.int32]]


def cut(text: Text, size: int) -> list[Text]:
    """Parts of at most `size` tokens. Each starts on the last token of the one before, so every token is predicted."""
    if len(text) <= size:
        return [text]
    if text.counted() == len(text) - 1:
        return [text[start : start + size] for start in range(0, len(text) - 1, size - 1)]
    # From the end, so that an answer sees as much of its prompt as fits.
    return [text[max(0, end - size) : end] for end in reversed(range(len(text), 1, 1 - size))]


def pack(texts: list[Text], size: int) -> list[list[Text]]:
    """Best fit, the longest first."""
    rows: list[list[Text]] = []
    waiting: dict[int, list[list[Text]]] = {}  # the rows, by their room
    rooms: list[int] = []  # its keys, sorted
    for text in sorted(texts, key=len, reverse=True):
        place = bisect.bisect_left(rooms, len(text))
        if place == len(rooms):
            room = size
            rows.append(row := [])
        else:
            room = rooms[place]
            row = waiting[room].pop()
            if not waiting[room]:
                del waiting[room], rooms[place]
        row.append(text)
        room -= len(text)
        if room not in waiting:
            bisect.insort(rooms, room)
        waiting.setdefault(room, []).append(row)
    # In the file's order, as far as packing allows.
    places = {id(text): place for place, text in enumerate(texts)}
    return sorted(rows, key=lambda row: min(places[id(text)] for text in row))


def to_tensors(rows: list[list[Text]], size: int, packed: bool) -> Tensors:
    """Positions start again at each text, which is what keeps texts from seeing each other."""
    ids = np.zeros((len(rows), size), np.int32)
    labels = np.full_like(ids, IGNORED)
    positions = np.zeros_like(ids)
    for number, row in enumerate(rows):
        start = 0
        for text in row:
            end = start + len(text)
            ids[number, start:end] = text.ids
            labels[number, start + 1 : end] = text.labels[1:]
            positions[number, start:] = np.arange(size - start)
            start = end
    return {"input_ids": ids, "labels": labels} | ({"position_ids": positions} if packed else {})
