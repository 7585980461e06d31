"""Which columns of two tables name the same things, however the names and the IDs are spelled."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from odin_fast.io.reading import formats
from odin_fast.io.reading.clues import is_counter
from odin_fast.io.reading.numbers import with_either_mark

Texts = dict[str, list[str]]
_ID_NAME = re.compile(r"(sample|specimen|spectrum|scan|file|)(id|name|code|no|nr|number|)")
_COUNT_NAME = re.compile(r"label|index|no|")  # of a column that counts its own file's rows
_SUFFIXES = "|".join(map(re.escape, sorted(formats.KNOWN_SUFFIXES)))
_FILE = re.compile(rf"(?:.*[/\\])?(.+?)(?:{_SUFFIXES})+")
_WHOLE = re.compile(r"\d+([.,]0+)?")


class Link(NamedTuple):
    """A label of the spectra, and a column of the table that has its name or some of its values."""

    own: str
    name: str
    wanted: list[str]
    given: list[str]
    shared: int  # how many IDs both have

    @property
    def is_namesake(self) -> bool:
        return are_namesakes(self.own, self.name)

    def identifies(self) -> bool:
        """Rather than giving a class, or counting the rows of its own file."""
        filled, wanted = [cell for cell in self.given if cell], set(self.wanted)
        is_unique = len(set(filled)) == len(filled)
        if self.wanted == self.given and not is_unique:
            return False  # the two agree row by row, on replicates
        if counts(self.wanted) and _COUNT_NAME.fullmatch(_plain(self.own)):
            return self.shared == len(wanted) and is_unique
        if self.is_namesake:
            return len(set(filled)) > 0.6 * len(filled) or len(wanted) == len(self.wanted)
        is_stray = not is_id_name(self.name) and 2 * self.shared < min(len(wanted), len(filled))
        return not is_stray and len(set(filled)) > 0.6 * len(filled)


def links(labels: Texts, table: Texts) -> list[Link]:
    """Text is recognised under any name. Numbers need the same name, or two names for an ID, or to
    be the very same set."""
    found = []
    for (own, wanted), (name, given) in itertools.product(naming(labels), naming(table)):
        ours, theirs = (set(map(loosely, set(column))) - {""} for column in (wanted, given))
        both = ours & theirs
        is_text = not all(map(str.isdecimal, both))
        are_ids = bool(both) and is_id_name(own) and is_id_name(name)
        is_index = not name and (is_id_name(own) or own == "label")
        is_whole_set = ours == theirs and len(both) == len(wanted) > 2
        if (
            is_text
            or are_ids
            or are_namesakes(own, name)
            or (is_whole_set and (is_index or not counts(sorted(both, key=int))))
        ):
            found.append(Link(own, name, wanted, given, len(both)))
    return found


def naming(columns: Texts) -> list[tuple[str, list[str]]]:
    """Measurements that both files hold may be rounded differently, so they identify nothing."""
    return [(n, c) for n, c in columns.items() if any(c) and (_is_whole(c) or _is_text(c))]


def loosely(text: str) -> str:
    """Without letter case, a file's folder and suffix, `.0` or leading zeros."""
    text = text.strip().casefold()
    if match := _FILE.fullmatch(text):
        text = match[1]
    if _WHOLE.fullmatch(text):
        text = re.sub(r"[.,].*", "", text)
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", text)


def as_in(table: Texts, files: list[str]) -> list[str]:
    """Files' names, less the number that OPUS gives as a suffix unless the table has it too. Only
    a file's is taken off, as `pH7.4` is not `pH7.0`."""
    stems = [re.sub(r"\.\d+$", "", file) for file in files]
    if stems == files:
        return files
    cells = {loosely(cell) for column in table.values() for cell in column}
    return max(files, stems, key=lambda names: sum(loosely(name) in cells for name in names))


def are_namesakes(first: str, second: str) -> bool:
    return _plain(first) == _plain(second) != ""


def is_id_name(name: str) -> bool:
    return bool(name and _ID_NAME.fullmatch(_plain(name))) and not _COUNT_NAME.fullmatch(
        _plain(name)
    )


def is_sample_name(name: str) -> bool:
    """A file's name or a scan's number is an ID too, but may cover many samples."""
    return is_id_name(name) and not _plain(name).startswith(("file", "scan"))


def counts(column: list[str]) -> bool:
    is_numbered = all(column) and _is_whole(column)
    return is_numbered and is_counter(np.array([*map(loosely, column)], float))


def _plain(name: str) -> str:
    """Without an HDF5 group, punctuation or a plural."""
    own = name.rpartition("/")[2] if re.fullmatch(r"[\w/]+/\w{2,}", name) else name
    return re.sub(r"[\W_]|(?<=\w\w)s$", "", own.casefold())


def _is_whole(column: list[str]) -> bool:
    return all(_WHOLE.fullmatch(cell) for cell in column if cell)


def _is_text(column: list[str]) -> bool:
    return any(cell and with_either_mark(cell) is None for cell in column)
