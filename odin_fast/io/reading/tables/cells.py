"""The cells of a file, in flat arrays, as an object for each takes tens of times its size."""

from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from odin_fast.io.reading.numbers import Number, to_number
from odin_fast.io.reading.room import require_room

_BATCH = 2**15  # cells


class Texts:
    """What cells say, each under an ID. Cells that say the same mostly share one; 0 is empty."""

    def __init__(self) -> None:
        self._packed, self._edges, self._is_stored = bytearray(1), array("I", [0, 1]), bytearray(1)

    def add(self, texts: list[str]) -> None:
        packed = ("\0".join(texts) + "\0").encode()
        require_room("this table", len(self._packed) + len(packed), 2**32 - 1)
        ends = len(self._packed) + 1 + np.flatnonzero(np.frombuffer(packed, np.uint8) == 0)
        self._edges.frombytes(ends.astype(np.uint32).tobytes())
        self._packed += packed
        has_stored = Number in set(map(type, texts))
        self._is_stored += bytes([type(t) is Number for t in texts] if has_stored else len(texts))

    def of(self, ids: NDArray[np.int32]) -> NDArray[Any]:
        codes, distinct = pd.factorize(ids)
        return np.array([*map(self.one, distinct.tolist())], object)[codes]

    def one(self, id: int) -> str:
        text = self._packed[self._edges[id] : self._edges[id + 1] - 1].decode()
        return Number(text) if self._is_stored[id] else text.strip()


class Cells:
    """The lines that are not blank, less their trailing separators."""

    def __init__(self, rows: Iterable[list[str]], decimal: str, skipped: int) -> None:
        self.texts, self.decimal = Texts(), decimal
        self._values, self._is_number = array("d", [np.nan]), bytearray(1)
        ids, lengths = array("i"), array("i")
        for cells, counts in _batches(rows):
            own, lines = self._identify(cells), np.repeat(np.arange(len(counts)), counts)
            columns = np.arange(len(own)) - (counts.cumsum() - counts)[lines]
            kept = np.zeros(len(counts), np.intp)
            np.maximum.at(kept, lines, (columns + 1) * (own > 0))
            ids.frombytes(own[columns < kept[lines]].astype(np.int32).tobytes())
            lengths.frombytes(kept.astype(np.int32).tobytes())
        self.ids = np.asarray(ids)  # line after line
        self.values = np.asarray(self._values)  # by ID, and NaN where it is no number
        self.is_number = np.frombuffer(self._is_number, bool)
        self.lengths = np.asarray(lengths)[filled := np.flatnonzero(lengths).astype(np.int32)]
        self.starts = np.append(np.int32(0), self.lengths.cumsum(dtype=np.int32))
        self.numbers = filled + skipped + 1  # of the lines, in the file

    def ids_of(self, line: int) -> NDArray[np.int32]:
        return self.ids[self.starts[line] : self.starts[line + 1]]

    def line(self, line: int) -> list[str]:
        return [*map(self.texts.one, self.ids_of(line).tolist())]

    def _identify(self, cells: list[str]) -> NDArray[np.intp]:
        """Converts each text once, as a long table's labels and axis come again and again."""
        codes, distinct = pd.factorize(np.fromiter(cells, object, len(cells)))
        texts, first = distinct.tolist(), len(self._values)
        ids = np.arange(first, first + len(texts))
        self._is_number += b"\1" * len(texts)
        numbers = map(float, _as_python_writes(texts, self.decimal))
        while len(self._values) < first + len(texts):
            try:
                self._values.extend(numbers)  # as far as the next that is no plain number
            except ValueError:
                place = len(self._values) - first
                number = to_number(texts[place], self.decimal)
                self._values.append(np.nan if number is None else number)
                self._is_number[first + place] = number is not None
                ids[place] *= bool(texts[place].strip())
        if texts:
            self.texts.add(texts)
        return ids[codes]


def _batches(rows: Iterable[list[str]]) -> Iterator[tuple[list[str], NDArray[np.intp]]]:
    """Some rows' cells, and how many each row has."""
    cells: list[str] = []
    counts = []
    for row in rows:
        cells += row
        counts.append(len(row))
        if len(cells) > _BATCH:
            yield cells, np.array(counts, np.intp)
            cells, counts = [], []
    yield cells, np.array(counts, np.intp)


def _as_python_writes(texts: list[str], decimal: str) -> list[str]:
    """What `float` would misread is spoiled, and so left to `to_number`."""
    text = "\0".join(texts)
    if decimal == "." and "_" not in text:
        return texts
    text = text.replace(".", "?").replace(",", ".") if decimal == "," else text
    return text.replace("_", "?").split("\0")
